from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int32Array

def add_net_inflows(
    csr: GroupedCSR,
    discount: float,
    high: Float64Array,
    low: Float64Array,
    balances: Float64Array,
    gross_flows: Float64Array,
) -> None:
    """Add each state's inflow minus its outflow, for the occupancy measure high + low, to `balances`, and round once.

    Add the absolute values of the same flows to `gross_flows`. Self-loops are ignored, and discounting is an outflow.
    `csr` must have one pair per state and no deduplicated rows.
    """

def add_corrections(high: Float64Array, low: Float64Array, corrections: Float64Array) -> None:
    """Add to the double-double vector high + low. Afterwards `high` is its nearest float64 vector."""

def add_by_label(labels: Int32Array, values: Float64Array, totals: Float64Array) -> None:
    """Add each value with a nonnegative label to that entry of `totals`, and round once."""
