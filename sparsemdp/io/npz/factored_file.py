"""Read and write a factored model as an .npz file: a JSON manifest and the vectors that it describes."""

import json
from typing import Any

import numpy as np

from sparsemdp.errors import ModelError
from sparsemdp.io.files import FilePath, add_path_to_errors, write_atomically
from sparsemdp.io.npz.archive import NpzArchive
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.model.factored.serialization import encode_model

FACTORED_VERSION = 3  # Follows the versions of model_file.py, so that earlier releases ask for an upgrade.
MANIFEST_NAME = "factored_manifest"


def load_factored_npz(path: FilePath) -> FactoredMDP | None:
    """Return the model, or None if the file stores no factored model."""
    with add_path_to_errors(path), open(path, "rb") as file:
        archive = NpzArchive(file)
        if MANIFEST_NAME not in archive:
            return None
        version = archive.read_vector("sparsemdp_version", "<i8", range(1))[0]
        if version != FACTORED_VERSION:
            raise ModelError(f"the file has format version {version}, expected {FACTORED_VERSION}. Upgrade sparsemdp.")
        content = archive.read_vector(MANIFEST_NAME, "u1").tobytes()
        try:
            manifest = json.loads(content)
        except (ValueError, RecursionError) as cause:
            raise ModelError(f"{MANIFEST_NAME} is corrupt: {cause}.") from cause
        return FactoredMDP.from_manifest(manifest, lambda name: archive.read_vector(name, None))


def save_factored_npz(mdp: FactoredMDP, path: FilePath) -> None:
    manifest, vectors = encode_model(mdp.network, mdp.factored_data)
    members: dict[str, Any] = {
        "sparsemdp_version": np.array([FACTORED_VERSION], "<i8"),
        MANIFEST_NAME: np.frombuffer(json.dumps(manifest).encode(), np.uint8),
        **vectors,
    }
    with write_atomically(path) as file:
        np.savez(file, **members)
