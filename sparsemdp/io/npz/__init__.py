"""The native model format: uncompressed vectors in an .npz file, with the layout that docs/files.md specifies."""

from sparsemdp.io.npz.model_file import ModelFile, load_npz, open_model_file, save_npz

__all__ = ["ModelFile", "load_npz", "open_model_file", "save_npz"]
