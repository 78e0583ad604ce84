"""mdpsolver's `model` class: model definition, solvers and result getters."""

import numbers
import operator
import os
import time
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsemdp._pickle_migration import RENAMED_MDPSOLVER_FIELDS, restore_attributes
from sparsemdp.compat.mdpsolver import conversion
from sparsemdp.compat.mdpsolver.flattening import Path, is_npy
from sparsemdp.compat.messages import format_cause
from sparsemdp.compat.solving import optimize_average, optimize_discounted
from sparsemdp.errors import ModelError
from sparsemdp.model import MDP
from sparsemdp.operators.one_step import policy_matrices, state_values
from sparsemdp.runtime.arrays import Float64Array, Int64Array

_OMITTED: Any = []  # mdpsolver's default for an omitted argument. It is never mutated.
_COLUMN_HEADERS = {"policy": "Action_Index", "value": "Value"}


class OptionError(ValueError, SystemExit):
    """An invalid option. mdpsolver 0.10 exits and 0.12 raises ValueError, so a program may catch either."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.code = message


class Run(NamedTuple):
    """The result of `solve` or `evaluate`."""

    values: Float64Array
    policy: Int64Array
    iterations: int
    is_converged: bool
    gain: tuple[float, float] | None = None  # Lower and upper bound, under the average criterion.


class model:
    """Holds one model and the result of its last run.

    Examples
    --------
    >>> solver = model()
    >>> solver.mdp(discount=0.9, rewards=[[1, 2], [3]], tranMatWithZeros=[[[1, 0], [0, 1]], [[0.5, 0.5]]])
    >>> solver.solve()
    >>> solver.getPolicy(), round(solver.getValue(1), 3)
    ([1, 0], 26.897)
    """

    def __init__(self) -> None:
        self.initialize()

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore_attributes(self, state, RENAMED_MDPSOLVER_FIELDS)

    def initialize(self) -> None:
        """Discard the model and the result."""
        self._model: MDP | str | None = None  # A string is the error message of an invalid model.
        self._discount = 0.0
        self._worst_row_sum = 1.0, ""
        self._returns_arrays = False
        self._run: Run | None = None
        self._seconds = 0.0

    @property
    def mdl(self) -> model:
        """In mdpsolver, the underlying extension object, which has the same methods."""
        return self

    def mdp(
        self,
        discount: float = 0.99,
        rewards: Any = _OMITTED,
        rewardsElementwise: Any = _OMITTED,
        rewardsFromFile: Path = "rewards.csv",
        tranMatWithZeros: Any = _OMITTED,
        tranMatElementwise: Any = _OMITTED,
        tranMatProbs: Any = _OMITTED,
        tranMatColumns: Any = _OMITTED,
        tranMatFromFile: Path = "transitions.csv",
    ) -> None:
        """Define the model from lists, which may be ragged, from arrays, or from CSV or .npy files.

        The nesting order is state, action, successor. Elementwise and file rows are (state, action, reward) and
        (state, action, next state, probability). The first non-empty argument is read, or else the file.
        A well-formed but invalid model raises only in `solve`, so that `checkModel` can describe it.
        """
        if not 0 < discount < 1:
            raise OptionError(f"discount must be in the open interval (0, 1), not {discount}.")
        if bool(len(tranMatProbs)) != bool(len(tranMatColumns)):
            raise ValueError("tranMatProbs and tranMatColumns must be passed together.")
        model_or_error: MDP | str
        worst_row_sum = 1.0, ""
        try:
            pairs = conversion.read_rewards(rewards, rewardsElementwise, rewardsFromFile)
            transition_inputs = tranMatWithZeros, tranMatElementwise, tranMatProbs, tranMatColumns, tranMatFromFile
            matrix = conversion.read_transitions(pairs, *transition_inputs)
            model_or_error = conversion.build_model(matrix, pairs)
            worst_row_sum = conversion.find_worst_row_sum(matrix, pairs)
        except ModelError as error:
            model_or_error = format_cause(error)
        self.initialize()
        self._model = model_or_error
        self._discount = float(discount)
        self._worst_row_sum = worst_row_sum
        inputs = rewards, rewardsElementwise, tranMatWithZeros, tranMatElementwise, tranMatProbs, tranMatColumns
        has_array_input = any(isinstance(data, np.ndarray) for data in inputs)
        self._returns_arrays = has_array_input or is_npy(rewardsFromFile) or is_npy(tranMatFromFile)

    def checkModel(self, tolerance: float = 1e-9) -> list[str]:
        """Return a list with the first error in the model, or an empty list. Rows may sum to 1 ± `tolerance`."""
        if not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
            raise ValueError(f"tolerance must be a non-negative number, not {tolerance!r}.")
        if isinstance(self._model, str):
            return [self._model]
        self._get_model()
        row_sum, pair = self._worst_row_sum
        if abs(row_sum - 1) > tolerance:
            return [f"the probabilities of {pair} sum to {row_sum:.15g}, expected 1 (tolerance {tolerance})."]
        return []

    def solve(
        self,
        algorithm: str = "mpi",
        tolerance: float = 1e-3,
        update: str = "standard",
        criterion: str = "discounted",
        parIterLim: int = 100,
        SORrelaxation: float = 1.0,
        initPolicy: Any = _OMITTED,
        initValueVector: Any = _OMITTED,
        verbose: bool = False,
        postProcessing: bool = True,
        makeFinalCheck: bool = True,
        parallel: bool = True,
    ) -> None:
        """Find a policy and values within `tolerance` of optimal. With standard updates, the values are lower bounds.

        `algorithm` is "mpi", "pi" or "vi"; `update` is "standard", "gs" or "sor"; `criterion` is "discounted" or
        "average". `parIterLim`, `SORrelaxation`, `postProcessing` and `makeFinalCheck` have no effect.
        """
        _check_choice("algorithm", algorithm, "mpi", "pi", "vi")
        _check_options(tolerance, update, criterion, SORrelaxation)
        if algorithm == "mpi" and not parIterLim > 0:
            raise OptionError(f"parIterLim must be positive, not {parIterLim}.")
        mdp = self._get_model()
        start_time = time.perf_counter()
        if criterion == "average":
            run = _solve_average(mdp, tolerance, verbose, parallel)
        else:
            initial = initValueVector if len(initValueVector) else self._get_previous_values()
            method = "policy_iteration"
            if algorithm == "vi":
                method = "value_iteration" if update == "standard" else "gauss_seidel"
                initial = _compute_value_lower_bound(mdp, self._discount) if initial is None else initial
            policy = initPolicy if len(initPolicy) and algorithm != "vi" else None
            options = {"initial": initial, "initial_policy": policy}
            run = self._solve_discounted(mdp, method, tolerance, update, verbose, parallel, **options)
        self._run, self._seconds = run, time.perf_counter() - start_time

    def evaluate(
        self,
        policy: Any = _OMITTED,
        tolerance: float = 1e-3,
        update: str = "standard",
        criterion: str = "discounted",
        SORrelaxation: float = 1.0,
        initValueVector: Any = _OMITTED,
        verbose: bool = False,
        postProcessing: bool = True,
        makeFinalCheck: bool = True,
        parallel: bool = True,
    ) -> None:
        """Find the values, or the gain and bias, of a policy: by default the last run's. Options are as in `solve`."""
        _check_options(tolerance, update, criterion, SORrelaxation)
        mdp = self._get_model()
        start_time = time.perf_counter()
        if not len(policy):
            if self._run is None:
                raise RuntimeError("there is no policy to evaluate: pass policy, or call solve() first.")
            policy = self._run.policy
        if np.ndim(policy) != 1 or np.asarray(policy).dtype.kind not in "iu":
            raise TypeError("policy must contain one integer per state.")
        transitions, rewards = policy_matrices(mdp, policy)
        chain = MDP([transitions], rewards)
        if criterion == "average":
            run = _solve_average(chain, tolerance, verbose, parallel)
        else:
            initial = initValueVector if len(initValueVector) else None
            run = self._solve_discounted(
                chain, "policy_iteration", tolerance, update, verbose, parallel, initial=initial
            )
        self._run = run._replace(policy=np.array(policy, np.int64), iterations=0)
        self._seconds = time.perf_counter() - start_time

    def getPolicy(self) -> list[int] | Int64Array:
        """Return each state's action: an array if the model was passed as arrays, and otherwise a list."""
        return self._export_vector(self._get_run().policy)

    def getValueVector(self) -> list[float] | Float64Array:
        """Return each state's value, or its bias under the average criterion. The type is as in `getPolicy`."""
        return self._export_vector(self._get_run().values)

    def getAction(self, stateIndex: int = 0) -> int:
        return int(self._get_run().policy[self._check_state(stateIndex)])

    def getValue(self, stateIndex: int = 0) -> float:
        return float(self._get_run().values[self._check_state(stateIndex)])

    def getGain(self, bound: str | None = None) -> float:
        """Return the average reward per step, or a "lower" or "upper" bound on that of every state."""
        lower, upper = self._get_gain_bounds()
        if bound is None:
            return (lower + upper) / 2
        _check_choice("bound", str(bound).lower(), "lower", "upper")
        return lower if bound.lower() == "lower" else upper

    def getBias(self, stateIndex: int, referenceIndex: int = 0) -> float:
        """Return the bias of a state relative to that of the reference state."""
        self._get_gain_bounds()
        return self.getValue(stateIndex) - self.getValue(referenceIndex)

    def getIterations(self) -> int:
        return self._get_run().iterations

    def getRuntime(self) -> float:
        """Return the duration of the last run, in milliseconds."""
        self._get_run()
        return 1000 * self._seconds

    def hasConverged(self) -> bool:
        return self._get_run().is_converged

    def printPolicy(self) -> None:
        print("\n".join(f"{state}: {action}" for state, action in enumerate(self._get_run().policy.tolist())))

    def printValueVector(self) -> None:
        print("\n".join(f"{state}: {value:g}" for state, value in enumerate(self._get_run().values.tolist())))

    def saveToFile(self, fileName: Path | None = None, type: str = "policy", filetype: str | None = None) -> None:
        """Save the "policy" or the "value" vector as "csv" or "npy".

        `filetype` defaults to the file extension or, without a known one, to "npy" if `getPolicy` returns an array.
        """
        run = self._get_run()
        type = "value" if type == "values" else type
        _check_choice("type", type, *_COLUMN_HEADERS)
        extension = os.path.splitext(fileName or "")[1][1:].lower()
        if filetype is None:
            filetype = extension if extension in ("csv", "npy") else "npy" if self._returns_arrays else "csv"
        filetype = str(filetype).lower()
        _check_choice("filetype", filetype, "npy", "csv")
        if extension in ("csv", "npy") and extension != filetype:
            raise ValueError(f"{fileName} ends in .{extension}, so it needs filetype={extension!r}, not {filetype!r}.")
        vector = run.policy if type == "policy" else run.values
        with open(fileName or f"result.{filetype}", "wb") as file:
            if filetype == "npy":
                np.save(file, vector)
            else:
                lines = (f"{state},{entry!r}\n" for state, entry in enumerate(vector.tolist()))
                file.write(f"State_Index,{_COLUMN_HEADERS[type]}\n{''.join(lines)}".encode())

    def _solve_discounted(
        self, mdp: MDP, method: str, tolerance: float, update: str, verbose: bool, parallel: bool, **options: Any
    ) -> Run:
        threads = None if parallel else 1
        result = optimize_discounted(
            mdp, self._discount, method, epsilon=tolerance, verbose=verbose, threads=threads, **options
        )
        shift = result.error_bound if update == "standard" else None  # mdpsolver then guarantees a lower bound.
        return Run(result.values - (shift or 0), result.policy, result.iterations, result.is_converged)

    def _get_previous_values(self) -> Float64Array | None:
        return self._run.values if self._run is not None and self._run.gain is None else None

    def _export_vector(self, vector: NDArray[Any]) -> list[Any] | NDArray[Any]:
        return vector.copy() if self._returns_arrays else vector.tolist()

    def _check_state(self, state: int) -> int:
        n_states = len(self._get_run().values)
        if not 0 <= operator.index(state) < n_states:
            raise IndexError(f"state index {state} is out of range, expected an integer in [0, {n_states - 1}].")
        return operator.index(state)

    def _get_model(self) -> MDP:
        if self._model is None:
            raise RuntimeError("there is no model yet: call mdp() first.")
        if isinstance(self._model, str):
            raise ModelError(self._model)
        return self._model

    def _get_run(self) -> Run:
        if self._run is None:
            raise RuntimeError(f"there is no result yet: call {'mdp() and ' * (self._model is None)}solve() first.")
        return self._run

    def _get_gain_bounds(self) -> tuple[float, float]:
        gain = self._get_run().gain
        if gain is None:
            raise RuntimeError("the last run was discounted: pass criterion='average' to solve() or evaluate().")
        return gain


def _compute_value_lower_bound(mdp: MDP, discount: float) -> Float64Array:
    max_rewards = state_values(mdp, mdp.rewards)
    return max_rewards + discount / (1 - discount) * float(max_rewards.min())


def _solve_average(mdp: MDP, tolerance: float, verbose: bool, parallel: bool) -> Run:
    solution, is_converged = optimize_average(mdp, tolerance, verbose=verbose, threads=None if parallel else 1)
    gain = float(solution.gain.min() - solution.error_bound), float(solution.gain.max() + solution.error_bound)
    return Run(solution.bias, solution.policy, solution.iterations, is_converged, gain)


def _check_options(tolerance: float, update: str, criterion: str, relaxation: float) -> None:
    if not tolerance > 0:
        raise OptionError(f"tolerance must be positive, not {tolerance}.")
    _check_choice("update", update, "standard", "gs", "sor")
    _check_choice("criterion", criterion, "discounted", "average")
    if update == "sor" and not 0 < relaxation < 2:
        raise OptionError(f"SORrelaxation must be in the open interval (0, 2), not {relaxation}.")


def _check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise OptionError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
