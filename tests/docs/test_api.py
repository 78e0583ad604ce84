"""docs/api.md lists every public name with its actual signature."""

import functools
import inspect
import re
from pathlib import Path

import pytest

import sparsemdp
from sparsemdp import analysis, distributed, examples, io, plot

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
API_PAGE = (DOCS_DIRECTORY / "api.md").read_text("utf-8")
SHORTHANDS = dict(re.findall(r"^`(\*\*\w+)` stands for `(.*?)`", API_PAGE, re.MULTILINE))
# A list item starts with names and signatures; a colon separates them from the description.
DECLARATIONS = " ".join(re.findall(r"^- ([^:\n]*)", API_PAGE, re.MULTILINE))
ENTRIES = re.findall(r"`([\w.]+)(\(.*?\))?`", DECLARATIONS)


def resolve_name(name):
    return functools.reduce(getattr, name.split("."), sparsemdp)


def get_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(parameter.name, parameter.kind, parameter.default) for parameter in parameters if parameter.name != "self"]


def test_every_public_name_is_listed():
    names = {*sparsemdp.__all__, *io.__all__, *analysis.__all__} - {"Episodes"} | {"analysis.Episodes"}
    for module in distributed, examples, plot:
        prefix = module.__name__.removeprefix("sparsemdp.")
        names |= {f"{prefix}.{name}" for name in module.__all__ if name not in examples.EXAMPLES}
    assert [name for name in sorted(names) if not re.search(rf"`{re.escape(name)}[`(.]", API_PAGE)] == []


def test_every_example_is_in_the_gallery():
    gallery = (DOCS_DIRECTORY / "gallery.md").read_text("utf-8")
    assert [name for name in examples.EXAMPLES if not re.search(rf"`{name}\b", gallery)] == []


@pytest.mark.parametrize("name", [name for name, signature in ENTRIES if not signature])
def test_listed_name_exists(name):
    path, _, attribute = name.rpartition(".")
    owner = resolve_name(path) if path else sparsemdp
    assert hasattr(owner, attribute) or attribute in inspect.get_annotations(owner)


@pytest.mark.parametrize(("name", "signature"), [entry for entry in ENTRIES if entry[1]])
def test_listed_signature_matches_the_implementation(name, signature):
    documented = signature[1:-1]
    for shorthand, options in SHORTHANDS.items():
        documented = documented.replace(shorthand, options if "*, " in documented else f"*, {options}")
    assert get_parameters(eval(f"lambda {documented}: None")) == get_parameters(resolve_name(name))
