"""The registry of example generators."""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple

from sparsemdp.examples import factored
from sparsemdp.examples.pairs import Pairs
from sparsemdp.model import MDP, FactoredMDP


class Example[**Parameters]:
    """A generator of models. Call it for an `MDP`, or call its `pairs` with the same arguments for the raw arrays.

    Attributes
    ----------
    name, description
        Its key in `EXAMPLES`, and a one-line summary.
    group
        "applications", "shapes" or "textbook".
    discount
        The default discount factor for this model.
    scalable
        Whether it takes `scale` and `seed`.
    """

    def __init__(self, pairs: Callable[Parameters, Pairs], discount: float) -> None:
        functools.update_wrapper(self, pairs)
        self.__signature__ = inspect.signature(pairs).replace(return_annotation=MDP)
        self.pairs = pairs
        self.name = pairs.__name__
        self.description = (pairs.__doc__ or "").partition("\n")[0]
        self.group = pairs.__module__.rpartition(".")[2]
        self.discount = discount
        self.scalable = "scale" in self.__signature__.parameters

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> MDP:
        return self.pairs(*args, **kwargs).build()

    def __reduce__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<example {self.name}: {self.description}>"


EXAMPLES: dict[str, Example[...]] = {}


class FactoredExample(NamedTuple):
    build: Callable[[], FactoredMDP]
    description: str
    discount: float | None  # None if the criterion is the average reward.


FACTORED_EXAMPLES = {
    "de_moor": FactoredExample(factored.de_moor, "Perishable inventory, factored.", 0.99),
    "hendrix": FactoredExample(factored.hendrix, "Two perishable products with substitution, factored.", None),
    "mirjalili": FactoredExample(factored.mirjalili, "Blood platelets with a random shelf life, factored.", 0.95),
    "lost_sales": FactoredExample(factored.lost_sales, "Inventory with lost sales and a lead time, factored.", None),
    "factored_savings": FactoredExample(factored.savings, "Savings with Markov income, factored.", 0.98),
    "queueing_network": FactoredExample(factored.queueing_network, "Tandem queues with one server, factored.", None),
}


def register_example[**Parameters](*, discount: float) -> Callable[[Callable[Parameters, Pairs]], Example[Parameters]]:
    def register(pairs: Callable[Parameters, Pairs]) -> Example[Parameters]:
        EXAMPLES[pairs.__name__] = registered = Example(pairs, discount)
        return registered

    return register


def find(name: str) -> Example[...]:
    """Return the example named `name`. Raise ValueError, listing the valid names, if there is none."""
    if name not in EXAMPLES:
        raise ValueError(f"there is no example {name!r}. Expected one of: {', '.join(EXAMPLES)}.")
    return EXAMPLES[name]


def generate(name: str, scale: float = 1, seed: int = 0) -> Pairs:
    """Return the arrays of any example. Textbook models ignore `seed` and require scale=1."""
    generator = find(name)
    if generator.scalable:
        return generator.pairs(scale, seed)
    if scale != 1:
        raise ValueError(f"the example {name!r} is a textbook model of fixed size, so scale must be 1, not {scale}.")
    return generator.pairs()
