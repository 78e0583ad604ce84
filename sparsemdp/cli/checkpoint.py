"""Checkpoint files, from which a later run resumes. docs/command-line.md specifies the format."""

import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsemdp.cli.criteria import SolverCall
from sparsemdp.errors import ModelError
from sparsemdp.io.files import add_path_to_errors, write_atomically
from sparsemdp.io.npz.archive import NpzArchive
from sparsemdp.model import MDP
from sparsemdp.model.dispatch import Model, is_factored
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.threads import count_threads
from sparsemdp.solution import SolutionBase

FORMAT_VERSION = 1
_MAX_CHECKSUMS_PER_VECTOR = 256
_CHECKSUM_RTOL = 1e-13


class Checkpoint:
    """`initial_values` holds the values to resume from, or None if the file does not exist yet.

    They are the solver's latest iterate, not the values with the smallest error bound: the bound can increase
    temporarily while the values improve.
    """

    def __init__(self, path: str, mdp: Model, call: SolverCall) -> None:
        self.path = path
        self.initial_values: Float64Array | None = None
        self.error_bound = np.inf
        self._best_values = np.empty(0)
        self._parameters = call.parameters
        self._model_fingerprint = _compute_fingerprint(_list_model_vectors(mdp))
        self._policy_fingerprint = _compute_fingerprint([np.ravel(call.keyword_arguments.get("policy", 0))])
        if os.path.exists(path):
            with add_path_to_errors(path), open(path, "rb") as file:
                self._read_archive(NpzArchive(file), mdp.n_states)

    def save(self, solution: SolutionBase, latest_values: Float64Array | None) -> None:
        """Replace the file atomically."""
        if solution.error_bound <= self.error_bound:
            self._best_values, self.error_bound = solution.state_values, solution.error_bound
        with write_atomically(self.path) as file:
            np.savez(
                file,
                sparsemdp_checkpoint=np.array([FORMAT_VERSION], "<i8"),
                question=np.frombuffer(json.dumps(self._parameters).encode(), "u1"),
                model_sums=self._model_fingerprint.checksums.astype("<f8"),
                policy_sums=self._policy_fingerprint.checksums.astype("<f8"),
                error_bound=np.array([self.error_bound], "<f8"),
                values=np.asarray(self._best_values, "<f8"),
                start=np.asarray(solution.state_values if latest_values is None else latest_values, "<f8"),
            )

    def _read_archive(self, archive: NpzArchive, n_states: int) -> None:
        remedy = "Delete it, or choose another path."
        if "sparsemdp_checkpoint" not in archive:
            raise ModelError("the file is not a checkpoint. Choose another path.")
        version = archive.read_vector("sparsemdp_checkpoint", "<i8", range(1))[0]
        if version != FORMAT_VERSION:
            raise ModelError(f"the checkpoint has version {version}, expected {FORMAT_VERSION}. Upgrade sparsemdp.")
        if archive.get_length("values") != n_states or not self._model_fingerprint.matches_checksums(
            archive.read_vector("model_sums", "<f8")
        ):
            raise ModelError(f"the checkpoint was created for another model. {remedy}")
        stored_parameters = archive.read_vector("question", "u1").tobytes().decode()
        if json.loads(stored_parameters) != self._parameters:
            raise ModelError(f"the checkpoint was created for another criterion, {stored_parameters}. {remedy}")
        if not self._policy_fingerprint.matches_checksums(archive.read_vector("policy_sums", "<f8")):
            raise ModelError(f"the checkpoint was created for another policy. {remedy}")
        self.error_bound = float(archive.read_vector("error_bound", "<f8", range(1))[0])
        self._best_values = archive.read_vector("values", "<f8")
        self.initial_values = np.nan_to_num(archive.read_vector("start", "<f8"), posinf=0, neginf=0)


class _Fingerprint(NamedTuple):
    """Checksums that tolerate rounding. A hash would change if a later release normalised rows differently."""

    checksums: Float64Array
    tolerances: Float64Array

    def matches_checksums(self, stored_checksums: Float64Array) -> bool:
        if stored_checksums.shape != self.checksums.shape:
            return False
        return bool((np.abs(stored_checksums - self.checksums) <= self.tolerances).all())


def _compute_fingerprint(vectors: Iterable[NDArray[Any]]) -> _Fingerprint:
    """Compute a weighted sum over each chunk of each vector."""
    checksums, tolerances = [], []
    for vector in vectors:
        chunk_size = -(-len(vector) // _MAX_CHECKSUMS_PER_VECTOR)
        chunk_starts = np.arange(0, len(vector), chunk_size)
        terms = _generate_weights(len(vector))
        terms *= vector
        checksums.append(np.add.reduceat(terms, chunk_starts))
        tolerances.append(_CHECKSUM_RTOL * np.add.reduceat(np.abs(terms, out=terms), chunk_starts))
    return _Fingerprint(np.concatenate(checksums), np.concatenate(tolerances))


def _generate_weights(size: int) -> Float64Array:
    """Return fixed pseudorandom weights, small enough that no checksum overflows."""
    hashes = np.arange(1, size + 1, dtype=np.uint64)
    hashes *= hashes
    hashes *= np.uint64(0x9E3779B97F4A7C15)
    return (hashes | np.uint64(1 << 63)) * 2.0**-104


def _list_model_vectors(mdp: Model) -> list[NDArray[Any]]:
    """Return vectors that together identify the model."""
    if not is_factored(mdp):
        return [mdp.states, mdp.actions, mdp.rewards, _probe_transitions(mdp)]
    data = mdp.factored_data
    tables = data.rewards + data.available
    structure = [
        dict(data.sizes),
        dict(data.copies),
        [factor[:2] for factor in data.factors],
        [table.variables for table in tables],
    ]
    return [
        np.frombuffer(json.dumps(structure, sort_keys=True).encode(), "u1"),
        *(table.values.ravel() for table in tables),
        *(matrix @ _generate_weights(matrix.shape[1]) for _, _, matrix in data.factors),
    ]


def _probe_transitions(mdp: MDP) -> Float64Array:
    """Return the product of the transition matrix and a fixed pseudorandom vector."""
    operator = BellmanOperator(mdp.csr, np.zeros(mdp.n_pairs), 1, count_threads())
    return operator.compute_q_values(_generate_weights(mdp.n_states))
