"""Build models from functions, environments, tables and files, and save them to files."""

from sparsemdp.io.environment import from_gymnasium
from sparsemdp.io.formats import load, save
from sparsemdp.io.function import from_function
from sparsemdp.io.tables.frames import from_table

__all__ = ["from_function", "from_gymnasium", "from_table", "load", "save"]
