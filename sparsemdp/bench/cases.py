"""The models to benchmark: examples, groups of examples, and model files."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sparsemdp import examples
from sparsemdp.bench.runner import check_discount
from sparsemdp.examples import Pairs
from sparsemdp.io import load
from sparsemdp.model import MDP
from sparsemdp.model.arguments import check_direction


@dataclass(frozen=True)
class ModelOptions:
    """Options that apply to every model of a benchmark."""

    scale: float = 1.0
    seed: int = 0
    shuffle: bool = False
    discount: float | None = None
    minimize: bool = False

    def __post_init__(self) -> None:
        if self.discount is not None:
            check_discount(self.discount)
        if self.seed < 0:
            raise ValueError(f"seed must be non-negative, got {self.seed}.")

    def transform_pairs(self, pairs: Pairs) -> Pairs:
        pairs = replace(pairs, rewards=-pairs.rewards if self.minimize else pairs.rewards, sets={})
        return pairs.shuffled(self.seed) if self.shuffle else pairs


class BenchmarkCase(NamedTuple):
    name: str
    discount: float
    create_pairs: Callable[[], Pairs]  # Deferred, so that only one example is in memory at a time.


def create_cases(
    model_names: Iterable[str], options: ModelOptions, load_file: Callable[[str], MDP] = load
) -> list[BenchmarkCase]:
    """Validate all models before any benchmark starts. The name of an example may have the prefix "example:"."""
    cases = []
    for model_name in model_names:
        name = model_name.removeprefix("example:")
        if name == model_name and Path(model_name).suffix:
            cases.append(_create_file_case(model_name, options, load_file))
        else:
            group_members = [example.name for example in examples.EXAMPLES.values() if example.group == name]
            cases.extend(_create_example_case(member, options) for member in group_members or [name])
    return cases


def _create_example_case(name: str, options: ModelOptions) -> BenchmarkCase:
    example = examples.find(name)
    discount = example.discount if options.discount is None else options.discount
    if discount == 1:
        raise ValueError(f"the example {name!r} is undiscounted. Pass a --discount below 1.")
    generate_pairs = partial(examples.generate, name, options.scale, options.seed)
    if not example.scalable:
        generate_pairs()  # Raises if a scale is specified.
    return BenchmarkCase(name, discount, lambda: options.transform_pairs(generate_pairs()))


def _create_file_case(path: str, options: ModelOptions, load_file: Callable[[str], MDP]) -> BenchmarkCase:
    if options.discount is None:
        raise ValueError(f"{path} needs a discount, since model files store none. Pass one, such as --discount 0.95.")
    if options.scale != 1:
        raise ValueError(f"--scale applies only to examples, and {path} is a file.")
    mdp = load_file(path)
    check_direction(mdp, options.minimize)
    return BenchmarkCase(path, options.discount, lambda: options.transform_pairs(Pairs.from_model(mdp)))
