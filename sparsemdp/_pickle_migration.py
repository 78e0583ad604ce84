"""Loading of release 0.2.0 pickles whose classes have moved or whose attributes have been renamed."""

import pkgutil
import sys
from functools import partial
from types import ModuleType
from typing import Any

MOVED_CLASSES = {
    "sparsemdp.labels": {"Labels": "sparsemdp.model.labels:Labels"},
    "sparsemdp.rows": {"Rows": "sparsemdp.model.csr:GroupedCSR"},
    "sparsemdp.solvers.stopping": {},
    "sparsemdp.solvers.stopping.solution": {"GoalSolution": "sparsemdp.solvers.total.solution:GoalSolution"},
}
RENAMED_CSR_FIELDS = {"first_pair": "state_indptr", "longest_row": "max_row_nnz"}
RENAMED_Q_LEARNING_FIELDS = {"_tries": "_visit_counts"}
RENAMED_MDPSOLVER_FIELDS = {"_gives_arrays": "_returns_arrays", "_worst_sum": "_worst_row_sum"}


def restore_attributes(instance: object, state: dict[str, Any], renamed_fields: dict[str, str]) -> None:
    vars(instance).update({renamed_fields.get(name, name): value for name, value in state.items()})


def register_moved_modules() -> None:
    for module_name, classes in MOVED_CLASSES.items():
        module = sys.modules[module_name] = ModuleType(module_name)
        vars(module).update(__path__=[], __getattr__=partial(_resolve_class, classes))


def _resolve_class(classes: dict[str, str], name: str) -> object:
    if name not in classes:
        raise AttributeError(name)
    return pkgutil.resolve_name(classes[name])
