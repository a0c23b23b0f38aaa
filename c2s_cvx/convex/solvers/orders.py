"""The orders in which sweeps of coordinate descent visit their coordinates."""

import numpy as np

from c2s_cvx._support.validation import Indices


def sweep_orders(size: int, turns: int) -> Indices:
    """A row for each of the sweeps between two extrapolations. The first is in plain order.

    Where many coordinates are all a little alike, as the counts of words are, sweeps in one order leave a few
    slow modes in every group of rows: too many to extrapolate. Other orders scatter them, and since those are
    always the same, the sweeps as a whole can still be extrapolated.
    """
    orders = np.arange(size * turns).reshape(turns, size)
    if turns > 1:
        orders[1:] = np.random.default_rng(0).permuted(orders[1:] % size, axis=1)
    return orders
