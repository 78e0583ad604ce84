import io
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import sparsemdp as sm
from sparsemdp import examples, plot
from tests.models import build_model, build_two_state_model, create_two_state_arrays


@pytest.fixture
def ax():
    """Axes whose figure must render."""
    figure = Figure((3, 3), dpi=40)
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="png")


def solve_self_loop_model(labels):
    """Solve a model whose state s has value s, with action s % 2."""
    n = len(labels)
    rewards = np.arange(n)[:, None] - (np.arange(n)[:, None] % 2 != [0, 1])
    return sm.solve(sm.MDP([np.eye(n)] * 2, rewards, state_labels=labels), discount=0)


def get_image(ax):
    return ax.images[0].get_array().filled(-9).round(6).tolist()


def test_convergence_draws_history_and_contraction_line(ax):
    solution = sm.solve(build_two_state_model(), discount=0.9, method="value_iteration")
    bounds, line = plot.convergence(solution, ax=ax).lines
    assert np.array_equal(bounds.get_ydata(), solution.history)
    assert line.get_ydata() == pytest.approx(solution.history[0] * 0.9 ** (line.get_xdata() - 1))
    assert (ax.get_yscale(), bounds.get_label()) == ("log", "value_iteration")


def test_convergence_reports_absence_of_finite_bounds(ax):
    plot.convergence(replace(sm.solve(build_two_state_model(), discount=0), history=np.array([np.inf, 0])), ax=ax)
    assert "no positive, finite bound" in ax.texts[0].get_text()


def test_line_is_sorted_by_numeric_labels(ax):
    solution = solve_self_loop_model([30, 10, 20])
    assert plot.values(solution, ax=ax).lines[0].get_xydata().round(6).tolist() == [[10, 1], [20, 2], [30, 0]]
    assert plot.policy(solution, ax=ax).lines[1].get_xydata().tolist() == [[10, 1], [20, 0], [30, 0]]


def test_downsampled_line_preserves_extremes(ax):
    solution = sm.solve(examples.forest(scale=0.01), discount=0)
    spiked = np.zeros(len(solution.values))
    spiked[[1234, 7777]] = -3, 5
    plot.values(replace(solution, values=spiked), ax=ax)
    assert tuple(ax.dataLim.intervaly) == (-3, 5)


def test_grid_is_filled_in_row_major_order(ax):
    assert get_image(plot.values(solve_self_loop_model(range(6)), grid=(2, 3), ax=ax)) == [[0, 1, 2], [3, 4, 5]]


def test_tuple_labels_define_grid(ax):
    solution = solve_self_loop_model([(5, "b"), (2, "b"), (2, "a"), "end"])
    assert get_image(plot.values(solution, ax=ax)) == [[1, 2], [0, -9]]
    assert [tick.get_text() for tick in ax.get_yticklabels() + ax.get_xticklabels()] == ["2", "5", "b", "a"]


def test_symbols_are_written_in_the_cells(ax):
    plot.policy(solve_self_loop_model(range(4)), grid=(2, 2), symbols="←→", ax=ax)
    assert {text.get_position(): text.get_text() for text in ax.texts} == {
        (0, 0): "←",
        (1, 0): "→",
        (0, 1): "←",
        (1, 1): "→",
    }


def test_horizon_solution_is_drawn_by_step_and_state(ax):
    solution = sm.solve_horizon(build_two_state_model(), 2, terminal=[10, 0])
    assert get_image(plot.policy(solution, ax=ax)) == [[1, 0], [0, 1]]
    assert plot.values(solution, step=1, ax=ax).lines[0].get_ydata().tolist() == [6, 10]


def test_values_draws_bias_when_gains_are_equal(ax):
    plot.values(sm.solve_average(build_model([(0, {1: 1})], [(2, {0: 1})])), ax=ax)
    plot.values(sm.solve_average(build_model([(0, {0: 1})], [(2, {1: 1})])), ax=ax)
    assert [line.get_ydata().round(6).tolist() for line in ax.lines] == [[-0.5, 0.5], [0, 2]]


def test_infinite_values_are_counted(ax):
    plot.values(replace(solve_self_loop_model(range(4)), values=np.array([1, -np.inf, 2, np.inf])), grid=(2, 2), ax=ax)
    assert (get_image(ax), ax.get_title()) == ([[1, -9], [2, -9]], "Values (2 infinite, left blank)")


def test_color_range_excludes_outliers(ax):
    plot.values(replace(solve_self_loop_model(range(100)), values=np.append(-1e6, np.arange(99))), grid=(10, 10), ax=ax)
    assert ax.images[0].get_clim() == pytest.approx((1, 98), abs=0.1)


def test_pattern_draws_transition_probabilities(ax):
    assert get_image(plot.pattern(build_two_state_model(), [1, 0], ax=ax)) == [[-9, 1], [0.25, 0.75]]


def test_pattern_aggregates_large_matrix_in_blocks(ax):
    ring = sm.MDP([np.roll(np.eye(500), 1, axis=1)], np.zeros(500))
    assert np.array_equal(
        plot.pattern(ring, ax=ax).images[0].get_array().filled(0), (np.eye(250) + np.roll(np.eye(250), 1, 1)) / 2
    )


def test_labels_are_not_parsed_as_mathtext():
    mdp = sm.MDP(*create_two_state_arrays(), state_labels=[r"$\broken{$", "$1 to $2"], action_labels=["_a", r"$\b{$"])
    figure = plot.overview(sm.evaluate(mdp, [[0.4, 0.6], [1, 0]], discount=0.5))
    figure.savefig(io.BytesIO(), format="svg")
    assert figure.axes[0].get_xticklabels()[1].get_text() == r"\$1 to \$2"
    assert figure.axes[1].lines[0].get_ydata().tolist() == [1, 0]


def test_values_rejects_grid_of_wrong_size(ax):
    with pytest.raises(ValueError, match="each of the 2 states"):
        plot.values(sm.solve(build_two_state_model(), discount=0), grid=(2, 2), ax=ax)


def test_pattern_accepts_solution_as_policy(ax):
    solution = sm.solve(build_two_state_model(), discount=0.9)
    expected = sm.policy_matrices(solution.mdp, solution.policy)[0].toarray()
    assert (
        get_image(plot.pattern(solution.mdp, solution, ax=ax)) == np.where(expected > 0, expected, -9).round(6).tolist()
    )
    with pytest.raises(ValueError, match="does not change with time"):
        plot.pattern(solution.mdp, sm.solve_horizon(solution.mdp, 2), ax=ax)


@pytest.mark.parametrize("plot_function", [plot.values, plot.policy, plot.convergence, plot.overview])
def test_plot_functions_reject_array_as_solution(plot_function):
    with pytest.raises(TypeError, match=r"expected a solution.*not ndarray"):
        plot_function(np.zeros(2))


def test_convergence_omits_subnormal_bound(ax):
    solution = replace(sm.solve(build_two_state_model(), discount=0.9), history=np.array([1, 1e-3, 3e-322]))
    assert plot.convergence(solution, ax=ax).lines[0].get_ydata().tolist() == [1, 1e-3]
