"""The sparsity plot of a transition matrix."""

import numpy as np
lazy from matplotlib.axes import Axes

from sparsemdp.model import MDP
from sparsemdp.model.arguments import check_model
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.dispatch import accept_factored
from sparsemdp.model.policies import PolicyLike, resolve_policy
from sparsemdp.plot.axes import get_or_create_axes, set_integer_ticks, set_label_ticks
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.solution import SolutionBase, get_stationary_policy

_MAX_BLOCKS_PER_AXIS = 250  # Each block needs at least one pixel, or thin bands would be invisible.


@accept_factored
def pattern(mdp: MDP, policy: PolicyLike | SolutionBase | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the transition matrix of a policy or solution, or the mean over actions. Large ones are aggregated."""
    check_model(mdp)
    csr = mdp.csr
    if policy is not None:
        csr = resolve_policy(mdp, get_stationary_policy(policy, "pattern")).build_chain(csr)
    ax = get_or_create_axes(ax)
    block_size = -(-mdp.n_states // _MAX_BLOCKS_PER_AXIS)
    image = _aggregate_blocks(csr, block_size)
    edge = len(image) * block_size - 0.5
    min_probability = min(max(image[image > 0].min(), 1e-6), 0.1)
    artist = ax.imshow(
        np.where(image > 0, np.maximum(image, min_probability), np.nan),
        cmap="viridis_r",
        norm="log",
        vmin=min_probability,
        vmax=1,
        interpolation="nearest",
        extent=(-0.5, edge, edge, -0.5),
    )
    ax.figure.colorbar(artist, ax=ax, label="probability" + ", mean over actions" * (policy is None))
    margin = 0.015 * (edge + 0.5)  # Keeps the frame from hiding the first and last columns, which are often dense.
    ax.set(xlim=(-0.5 - margin, edge + margin), ylim=(edge + margin, -0.5 - margin))
    for axis in ax.xaxis, ax.yaxis:
        if mdp.state_labels is None:
            set_integer_ticks(axis)
        else:
            set_label_ticks(axis, mdp.state_labels, 12)
    ax.set(
        title="Transitions" + f", in blocks of {block_size:,} states" * (block_size > 1),
        xlabel="next state",
        ylabel="state",
    )
    return ax


def _aggregate_blocks(csr: GroupedCSR, block_size: int) -> Float64Array:
    """Return, for each block of `block_size` states, the mean probability that one of its pairs enters each block."""
    block_indptr = np.append(csr.state_indptr[:-1:block_size], csr.n_pairs)
    image = np.empty((len(block_indptr) - 1,) * 2)
    for block, image_row in enumerate(image):
        block_rows = csr.select_rows(np.arange(block_indptr[block], block_indptr[block + 1]))
        image_row[:] = (
            np.bincount(block_rows.indices // block_size, block_rows.data, len(image_row)) / block_rows.n_rows
        )
    return image
