"""`DiscreteDP`. Like QuantEcon's, it references the caller's arrays, so every call reads their current contents."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from sparsemdp._kernels.pairs import find_pairs
from sparsemdp.compat.fixed_iterations import solve_finite_horizon
from sparsemdp.compat.messages import warn_caller
from sparsemdp.compat.quantecon import formulations
from sparsemdp.compat.quantecon.backup import compute_backup, compute_state_maxima, view_rows
from sparsemdp.compat.quantecon.in_place import evaluate_in_place, run_backward_induction_in_place, solve_in_place
from sparsemdp.compat.quantecon.result import DPSolveResult, PendingChain, create_markov_chain
from sparsemdp.compat.solving import Default, optimize_discounted
from sparsemdp.compat.termination import CHAIN_SUM_TOLERANCE, has_terminal_state, pad_vector
from sparsemdp.model import MDP
from sparsemdp.model.arguments import validate_vector
from sparsemdp.model.construction.source import convert_to_checked_csr, is_sparse
from sparsemdp.model.construction.vectors import convert_to_float64, convert_to_int64
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.dense_rows import StoredRows, get_uniform_indptr
from sparsemdp.model.policies import resolve_policy
from sparsemdp.operators.one_step import greedy
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.threads import count_threads_for_work
from sparsemdp.runtime.tuning import get_tuning


class DiscreteDP:
    """A discounted dynamic program, in either of QuantEcon's formulations.

    Parameters
    ----------
    R, Q
        Rewards (n, m) and transitions (n, m, n), where a reward of -inf marks an action as unavailable. Or, with one
        row per state-action pair, rewards (L,) and transitions (L, n), dense or sparse.
    beta
        The discount factor, in [0, 1]. At 1 only finite horizons can be solved.
    s_indices, a_indices
        The state and the action of each pair, in the second formulation.
    state_values, action_values
        Labels, which are passed on to the results.

    Examples
    --------
    >>> R = [[5, 10], [-1, -np.inf]]
    >>> Q = [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]]
    >>> result = DiscreteDP(R, Q, 0.95).solve()
    >>> result.v.round(4), result.sigma
    (array([ -8.5714, -20.    ]), array([0, 0]))
    """

    _validated_Q: Any = None  # The last sparse Q whose indices were validated.
    _validated_shapes: object = None  # The last shapes of R and Q that were validated.

    def __init__(
        self,
        R: ArrayLike,
        Q: Any,
        beta: float,
        s_indices: ArrayLike | None = None,
        a_indices: ArrayLike | None = None,
        state_values: ArrayLike | None = None,
        action_values: ArrayLike | None = None,
    ) -> None:
        if not 0 <= beta <= 1:
            raise ValueError(f"beta must be in [0, 1], not {beta}.")
        if beta == 1:
            warn_caller("infinite horizon solution methods are disabled with beta=1", UserWarning)
        self.beta = beta
        self.R: NDArray[Any] = np.asarray(R)
        self.Q: Any = Q if is_sparse(Q) else np.asarray(Q)
        if self._sparse and Q.format != "csr":
            self.Q = self._get_validated_Q().tocsr()
        formulations.check_shapes(self.R, self.Q)
        self.num_states: int = self.Q.shape[-1]
        self.s_indices: Any = None
        self.a_indices: Any = None
        if self.R.ndim == 1:
            self.num_sa_pairs = len(self.R)
            self._set_pair_indices(s_indices, a_indices)
        else:
            formulations.check_max_rewards(convert_to_float64(self.R, "R", ValueError).max(axis=1))
            self.num_sa_pairs = int(np.count_nonzero(-np.inf < self.R))
        self.state_values, self.action_values = state_values, action_values
        self.epsilon = 1e-3
        self.max_iter: int = Default(250)

    def _set_pair_indices(self, s_indices: ArrayLike | None, a_indices: ArrayLike | None) -> None:
        states = formulations.read_indices(s_indices, "s_indices", self.num_sa_pairs)
        actions = formulations.read_indices(a_indices, "a_indices", self.num_sa_pairs)
        order, self.a_indptr = formulations.sort_pairs(
            convert_to_float64(self.R, "R", ValueError), states, actions, self.num_states
        )
        if order is not None:
            self.R, self.Q, states, actions = (
                self.R[order],
                self._get_validated_Q()[order],
                states[order],
                actions[order],
            )
        self.s_indices, self.a_indices = states, actions

    @property
    def _sparse(self) -> bool:
        return is_sparse(self.Q)

    @property
    def _sa_pair(self) -> bool:
        return self.a_indices is not None

    @cached_property
    def _action_ids(self) -> Int32Array | None:
        """The action of each pair, or None in the product formulation."""
        return self.a_indices.astype(np.int32) if self._sa_pair else None

    @property
    def state_values(self) -> NDArray[Any] | None:
        return self._state_values

    @state_values.setter
    def state_values(self, values: ArrayLike | None) -> None:
        lengths = range(self.num_states, self.num_states + 1)
        self._state_values = formulations.read_labels(values, "state_values", lengths, "n")

    @property
    def action_values(self) -> NDArray[Any] | None:
        return self._action_values

    @action_values.setter
    def action_values(self, values: ArrayLike | None) -> None:
        if values is None:
            self._action_values = None
            return
        n_actions = self._count_actions()
        if self._sa_pair:
            lengths, description = range(n_actions, sys.maxsize), "at least a_indices.max() + 1"
        else:
            lengths, description = range(n_actions, n_actions + 1), "m"
        self._action_values = formulations.read_labels(values, "action_values", lengths, description)

    def to_sa_pair_form(self, sparse: bool = True) -> DiscreteDP:
        """Return the model with one row per available pair, or `self` if it already has that form."""
        if self._sa_pair:
            return self
        states, actions = np.nonzero(-np.inf < self.R)
        transitions = sp.csr_matrix(self.Q[states, actions]) if sparse else self.Q[states, actions]
        labels = self.state_values, self.action_values
        return DiscreteDP(self.R[states, actions], transitions, self.beta, states, actions, *labels)

    def to_product_form(self) -> DiscreteDP:
        """Return the model as arrays indexed by state and action, or `self` if it already has that form."""
        if not self._sa_pair:
            return self
        n_actions = self._count_actions() if self.action_values is None else len(self.action_values)
        rewards = np.full((self.num_states, n_actions), -np.inf)
        transitions = np.zeros((*rewards.shape, self.num_states))
        rewards[self.s_indices, self.a_indices] = self.R
        transitions[self.s_indices, self.a_indices] = self._get_validated_Q().toarray() if self._sparse else self.Q
        return DiscreteDP(rewards, transitions, self.beta, None, None, self.state_values, self.action_values)

    def s_wise_max(
        self, vals: ArrayLike, out: Float64Array | None = None, out_argmax: NDArray[Any] | None = None
    ) -> Float64Array:
        """Return each state's maximum entry of an array shaped like `R`, and write its action to `out_argmax`."""
        entries = convert_to_float64(vals, "vals", ValueError)
        if entries.shape != np.shape(self.R):
            raise ValueError(f"vals has shape {entries.shape}, but R has {np.shape(self.R)}.")
        return self._write_outputs(*compute_state_maxima(self._get_state_indptr(), entries.ravel()), out, out_argmax)

    def bellman_operator(
        self, v: ArrayLike, Tv: Float64Array | None = None, sigma: NDArray[Any] | None = None
    ) -> Float64Array:
        """Return the backup of `v`, in `Tv` if that is not None, and write the greedy actions to `sigma`."""
        maxima, pairs = self._compute_backup(v)
        return self._write_outputs(maxima, pairs, Tv, sigma)

    def compute_greedy(self, v: ArrayLike, sigma: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return the greedy policy for `v`, in `sigma` if that is not None."""
        if sigma is None and getattr(self.bellman_operator, "__func__", None) is DiscreteDP.bellman_operator:
            return self._get_actions(self._compute_backup(v)[1])
        sigma = arrays.allocate_int64(self.num_states) if sigma is None else sigma
        self.bellman_operator(v, sigma=sigma)  # As in QuantEcon, an override applies.
        return sigma

    def RQ_sigma(self, sigma: ArrayLike) -> tuple[NDArray[Any], Any]:
        """Return the rewards and the transition matrix under a policy."""
        pairs = self._find_pairs(sigma)
        return np.asarray(self.R).take(pairs), self._select_rows(pairs)

    def T_sigma(self, sigma: ArrayLike) -> Callable[[Any], Any]:
        """Return the Bellman operator of a policy, as a function of the values."""
        rewards, transitions = self.RQ_sigma(sigma)
        return lambda v: transitions.dot(v) * self.beta + rewards

    def controlled_mc(self, sigma: ArrayLike) -> Any:
        """Return the chain under a policy as a MarkovChain. This requires QuantEcon to be installed."""
        return create_markov_chain(self.RQ_sigma(sigma)[1], self.state_values)

    def evaluate_policy(self, sigma: ArrayLike) -> Float64Array:
        """Return the values of a policy."""
        self._check_discounted()
        rewards, transitions = self._read_arrays()
        pairs = self._find_pairs(sigma)
        rows = self._borrow_rows(transitions)
        if rows and (values := evaluate_in_place(rows, rewards, float(self.beta), pairs)) is not None:
            return values
        self._validated_Q = None  # Like a solve, this validates the current contents.
        rewards, transitions = rewards[pairs], self._select_rows(pairs)
        if (is_unavailable := rewards == -np.inf).any():
            raise formulations.create_unavailable_action_error(int(is_unavailable.argmax()), np.asarray(sigma))
        chain = formulations.build_model(rewards, transitions, *formulations.sa_indices(self.num_states, 1))
        return optimize_discounted(chain, float(self.beta), "policy_iteration").values[: self.num_states]

    def operator_iteration(
        self, T: Callable[..., Any], v: Float64Array, max_iter: int, tol: float | None = None, *args: Any, **kwargs: Any
    ) -> int:
        """Apply `T` to `v` in place, `max_iter` times or until the change is below `tol`. Return the count."""
        iteration_count, is_converged = 0, False
        while iteration_count < max_iter and not is_converged:
            new_values = T(v, *args, **kwargs)
            iteration_count += 1
            is_converged = tol is not None and np.abs(new_values - v).max() < tol
            v[:] = new_values
        return iteration_count

    def solve(
        self,
        method: str = "policy_iteration",
        v_init: ArrayLike | None = None,
        epsilon: float | None = None,
        max_iter: int | None = None,
        k: int = 20,
    ) -> DPSolveResult:
        """Solve by `method`: the full name of an algorithm, or "vi", "pi", "mpi" or "lp"."""
        match method:
            case "value_iteration" | "vi":
                return self.value_iteration(v_init, epsilon, max_iter)
            case "policy_iteration" | "pi":
                return self.policy_iteration(v_init, max_iter)
            case "modified_policy_iteration" | "mpi":
                return self.modified_policy_iteration(v_init, epsilon, max_iter, k)
            case "linear_programming" | "lp":
                return self.linprog_simplex(v_init, max_iter)
        raise ValueError(f"invalid method {method!r}: expected 'vi', 'pi', 'mpi' or 'lp', or their full names.")

    def value_iteration(
        self, v_init: ArrayLike | None = None, epsilon: float | None = None, max_iter: int | None = None
    ) -> DPSolveResult:
        """Find values within `epsilon` / 2 of the optimal ones, with one backup per iteration."""
        initial = self.s_wise_max(self.R) if v_init is None else v_init
        return self._run_method(
            "value iteration", initial, max_iter, epsilon=self.epsilon if epsilon is None else epsilon
        )

    def policy_iteration(self, v_init: ArrayLike | None = None, max_iter: int | None = None) -> DPSolveResult:
        """Find the optimal values and policy."""
        return self._run_method("policy iteration", v_init, max_iter)

    def modified_policy_iteration(
        self, v_init: ArrayLike | None = None, epsilon: float | None = None, max_iter: int | None = None, k: int = 20
    ) -> DPSolveResult:
        """Find values within `epsilon` / 2 of the optimal ones. `k` is recorded, but has no effect."""
        epsilon = self.epsilon if epsilon is None else epsilon
        return self._run_method("modified policy iteration", v_init, max_iter, epsilon=epsilon, k=k)

    def linprog_simplex(self, v_init: ArrayLike | None = None, max_iter: int | None = None) -> DPSolveResult:
        """Solve the linear program by policy iteration, which is the simplex method with block pivoting."""
        if self._sparse:
            raise NotImplementedError(
                "method invalid for sparse formulation: use policy iteration, which is equivalent."
            )
        if max_iter is None:
            max_iter = type(self.max_iter)(self.max_iter * self.num_states)
        return self._run_method("linear programming", v_init, max_iter)

    def _run_method(self, name: str, v_init: ArrayLike | None, max_iter: int | None, **settings: Any) -> DPSolveResult:
        self._check_discounted()
        max_iter = self.max_iter if max_iter is None else max_iter
        if max_iter < 1:
            raise ValueError(f"max_iter must be a positive integer, not {max_iter}.")
        n_states, discount, epsilon = self.num_states, float(self.beta), settings.get("epsilon")
        initial = None if v_init is None else np.broadcast_to(v_init, n_states)
        is_value_iteration = name == "value iteration"
        rewards, transitions = self._read_arrays()
        rows = self._borrow_rows(transitions)
        if rows and (result := solve_in_place(rows, rewards, discount, is_value_iteration, epsilon, max_iter, initial)):
            pairs = result.policy
            policy_rows = rows.select_rows(pairs) if isinstance(rows, GroupedCSR) else self._select_rows(pairs)
            chain = PendingChain(policy_rows, n_states, self._sparse, self.state_values)
            policy = self._get_actions(result.policy)
        else:
            mdp, method = self._build_model(), "value_iteration" if is_value_iteration else "policy_iteration"
            result = optimize_discounted(mdp, discount, method, epsilon=epsilon, max_iter=max_iter, initial=initial)
            policy = result.policy if result.is_converged else greedy(mdp, result.values, discount=discount)
            chain = self._create_pending_chain(mdp, policy)
        return DPSolveResult(
            v=result.values[:n_states],
            sigma=policy[:n_states],
            num_iter=result.iterations,
            mc=chain,
            state_values=self.state_values,
            action_values=self.action_values,
            method=name,
            max_iter=max_iter,
            **settings,
        )

    def _create_pending_chain(self, mdp: MDP, policy: Int64Array) -> PendingChain:
        threads = count_threads_for_work(mdp.csr.n_entries)
        chain = resolve_policy(mdp, policy, threads=threads).build_chain(mdp.csr, threads)
        if has_terminal_state(mdp):
            termination_probabilities = chain.to_csr()[:-1, [-1]].toarray().ravel()
            if termination_probabilities.max() > CHAIN_SUM_TOLERANCE:
                state = int(termination_probabilities.argmax())
                row_sum = 1 - termination_probabilities[state]
                raise ValueError(
                    f"the probabilities of state {state}, action {policy[state]} sum to {row_sum:.10g}, expected 1."
                )
        return PendingChain(chain, self.num_states, self._sparse, self.state_values)

    def _build_model(self) -> MDP:
        rewards, transitions = self._read_arrays()
        if self._sa_pair:
            return formulations.build_model(rewards, transitions, self.s_indices, self.a_indices)
        return formulations.build_model(
            rewards, transitions.reshape(len(rewards), -1), *formulations.sa_indices(*np.shape(self.R))
        )

    def _read_arrays(self) -> tuple[Float64Array, Any]:
        """Return the per-pair rewards and Q. Either may have been replaced since the constructor validated them."""
        rewards = convert_to_float64(self.R, "R", ValueError)
        if type(transitions := self.Q) is not np.ndarray and not is_sparse(transitions):
            transitions = np.asarray(transitions)
        if (shapes := (rewards.shape, transitions.shape)) != self._validated_shapes:
            formulations.check_shapes(rewards, transitions)
            is_same_form = rewards.shape == (self.num_sa_pairs,) if self._sa_pair else rewards.ndim == 2
            if transitions.shape[-1] != self.num_states or not is_same_form:
                raise ValueError(f"the shape of Q has changed to {transitions.shape}. Create a new DiscreteDP instead.")
            self._validated_shapes = shapes
        return rewards.ravel(), transitions

    def _borrow_rows(self, transitions: Any) -> StoredRows | None:
        """Return the rows for the solvers of `in_place`, unless the general strategies would repay a copy."""
        if self.num_states > get_tuning().small_model_max_states and is_sparse(transitions):
            return None
        return view_rows(self._get_state_indptr(), transitions)

    def _compute_backup(self, v: ArrayLike) -> tuple[Float64Array, Int64Array]:
        values = validate_vector(v, self.num_states, "v", "states", finite=False)
        rewards, transitions = self._read_arrays()
        if type(transitions) is not np.ndarray:
            self._get_validated_Q()
        return compute_backup(self._get_state_indptr(), rewards, transitions, self.beta, values)

    def _find_pairs(self, sigma: ArrayLike) -> Int64Array:
        actions, n_states = convert_to_int64(sigma, "sigma", ValueError), self.num_states
        if len(actions) != n_states:
            raise ValueError(f"sigma has {len(actions)} actions, but the model has {n_states} states.")
        pairs, threads = arrays.allocate_int64(n_states), count_threads_for_work(n_states)
        if (state := find_pairs(self._get_state_indptr(), self._action_ids, actions, pairs, threads)) is None:
            return pairs
        if self._sa_pair:
            raise formulations.create_unavailable_action_error(state, actions)
        # As in QuantEcon, numpy's rules apply: a negative action counts from the end, and others raise IndexError.
        pair_table = np.arange(np.size(self.R)).reshape(n_states, -1)
        return pair_table[np.arange(n_states), actions]

    def _get_actions(self, pairs: Int64Array) -> Int64Array:
        actions: Int64Array = pairs % np.asarray(self.R).shape[1] if self.a_indices is None else self.a_indices[pairs]
        return actions

    def _select_rows(self, pairs: Int64Array) -> Any:
        """Return a copy of those rows of Q, in its format."""
        transitions = self._get_validated_Q()
        if not is_sparse(transitions):
            if (transitions := np.asarray(transitions)).flags.c_contiguous:
                return transitions.reshape(-1, self.num_states).take(pairs, axis=0)
            return transitions[np.unravel_index(pairs, transitions.shape[:-1])]
        self._read_arrays()  # The kernel relies on the shape.
        if not isinstance(csr := view_rows(self.a_indptr, transitions), GroupedCSR):
            return transitions[pairs]
        return type(transitions)(csr.select_rows(pairs).to_arrays(), (len(pairs), self.num_states))

    def _get_validated_Q(self) -> Any:
        """Return Q for code without bounds checks. Each sparse matrix is validated once; solves validate separately."""
        if self._validated_Q is not self.Q and is_sparse(self.Q):
            convert_to_checked_csr(self.Q, "Q")
            self._validated_Q = self.Q
        return self.Q

    def _count_actions(self) -> int:
        return int(self.a_indices.max()) + 1 if self._sa_pair else np.asarray(self.R).shape[1]

    def _get_state_indptr(self) -> Int64Array:
        if self.a_indices is not None:
            return self.a_indptr
        return get_uniform_indptr(self.num_states, np.asarray(self.R).shape[1])

    def _write_outputs(
        self, maxima: Float64Array, pairs: Int64Array, out: Float64Array | None, actions: NDArray[Any] | None
    ) -> Float64Array:
        if actions is not None:
            actions[:] = self._get_actions(pairs)
        if out is None:
            return maxima
        out[:] = maxima
        return out

    def _check_discounted(self) -> None:
        if self.beta == 1:
            raise NotImplementedError("method invalid for beta=1")


def backward_induction(ddp: DiscreteDP, T: int, v_term: ArrayLike | None = None) -> tuple[Float64Array, Int64Array]:
    """Return the values (T + 1, n) and policies (T, n) of each period, for terminal values `v_term`."""
    (rewards, transitions), n_states, discount = ddp._read_arrays(), ddp.num_states, float(ddp.beta)
    terminal = None if v_term is None else np.broadcast_to(v_term, n_states)
    rows = ddp._borrow_rows(transitions)
    if rows and (result := run_backward_induction_in_place(rows, rewards, ddp._action_ids, discount, terminal, T)):
        return result
    mdp = ddp._build_model()
    values, policy = solve_finite_horizon(mdp, discount, pad_vector(terminal, mdp), T)
    return values[:, :n_states], policy[:, :n_states]
