"""Creation of axes, and formatting of their ticks and labels."""

from typing import Any

from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.axis import Axis
lazy from matplotlib.ticker import MaxNLocator

from sparsemdp.errors import import_extra

_MAX_LABEL_CHARACTERS = 18
_MAX_LABELED_TICKS = 20
_MAX_UNROTATED_CHARACTERS = 55

MAX_MARKED_POINTS = 60  # A line with more points is drawn without markers.


def get_or_create_axes(ax: Axes | None) -> Axes:
    if ax is None:
        new_axes: Axes = import_extra("matplotlib.pyplot", "cli", "plotting").subplots(layout="constrained")[1]
        return new_axes
    return ax


def format_label(label: object) -> str:
    """Truncate a label, and escape dollar signs so that matplotlib does not parse mathtext."""
    text = f"{label:.6g}" if isinstance(label, float) else " ".join(str(label).split())
    if len(text) > _MAX_LABEL_CHARACTERS:
        text = text[: _MAX_LABEL_CHARACTERS - 1] + "…"
    return text.replace("$", r"\$")


def set_integer_ticks(axis: Axis) -> None:
    """Set ticks at integers only, without scientific notation."""
    axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axis.set_major_formatter("{x:,.0f}")


def set_label_ticks(axis: Axis, labels: NDArray[Any], max_ticks: int = _MAX_LABELED_TICKS) -> None:
    """Label the positions 0, 1, ..., or an evenly spaced subset of at most `max_ticks`."""
    indices = range(0, len(labels), -(-len(labels) // max_ticks))
    texts = [format_label(labels.item(index)) for index in indices]
    axis.set_ticks(indices, texts)
    if axis is axis.axes.xaxis and len(texts) * (max(map(len, texts)) + 1) > _MAX_UNROTATED_CHARACTERS:
        for text in axis.get_ticklabels():
            text.set(rotation=45, ha="right", rotation_mode="anchor")
