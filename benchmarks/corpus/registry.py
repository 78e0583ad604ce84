"""The registry of corpus models, and their division into a tuning split and a held-out split."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from sparsemdp.examples import Pairs

type Generator = Callable[[float], Pairs]

TUNING, HELD_OUT = SPLITS = "tuning", "held_out"


class CorpusModel(NamedTuple):
    name: str
    field: str
    split: str
    discount: float
    generate_pairs: Generator  # Takes the scale.


MODELS: dict[str, CorpusModel] = {}


def register_model(*, discount: float) -> Callable[[Generator], Generator]:
    """Register `generate_NAME` as the model NAME, in the field that its module names."""

    def register_generator(generator: Generator) -> Generator:
        name, field = generator.__name__.removeprefix("generate_"), generator.__module__.rpartition(".")[2]
        index = sum(model.field == field for model in MODELS.values())
        MODELS[name] = CorpusModel(name, field, HELD_OUT if index % 3 == 2 else TUNING, discount, generator)
        return generator

    return register_generator


def select_models(selectors: Iterable[str]) -> list[CorpusModel]:
    """Return the named models, or all, of the splits among `selectors`. The default is the tuning split."""
    selectors = list(selectors)
    splits = [split for split in SPLITS if split in selectors] or [TUNING]
    candidates = {name: model for name, model in MODELS.items() if model.split in splits}
    names = [selector for selector in selectors if selector not in SPLITS]
    for name in names:
        if name not in MODELS:
            raise ValueError(f"unknown model {name!r}, expected one of: {', '.join([*SPLITS, *candidates])}.")
        if name not in candidates:
            split = MODELS[name].split
            raise ValueError(f"the model {name!r} is in the split {split}. Select it with: {split} {name}")
    return [candidates[name] for name in names or candidates]
