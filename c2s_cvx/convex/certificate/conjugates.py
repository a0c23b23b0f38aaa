"""What one term asks of a dual point whose correlations G are known only to within errors E."""

from functools import partial

import numpy as np
from numba import types

from c2s_cvx._support.compiled import any_layout, lean_kernel
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate.primal import relative_rounding
from c2s_cvx.convex.objective.terms import BoundTerm

_UNDERFLOW = 1e-150  # entries this small vanish from a sum of squares


def worst_sizes(term: BoundTerm, G: Array, E: Array) -> Array:
    """The largest that each entry's part in the dual norm can be, in the units of the penalty."""
    sizes = np.empty(G.shape[::-1])
    _widen(G, E, term.nonnegative, sizes)
    return term.unscaled(sizes.T)


def overshoot(term: BoundTerm, G: Array, E: Array, ridges_too: bool = False) -> float:
    """The factor by which the dual norm may exceed the strength. Features with a ridge have no such limit."""
    penalty, has_ridge = term.penalty, term.has_ridge and not (ridges_too and term.strength)
    if (has_ridge and np.all(term.ridge)) or term.removed:
        return 0.0
    if penalty is None or not term.strength or penalty.absolute:
        sizes = worst_sizes(term, G, E)
        if has_ridge:
            sizes *= term.ridge_column == 0
        if penalty is None or not term.strength:
            return np.inf if sizes.any() else 0.0
        level = penalty.dual_norm(sizes)
    else:
        margin = penalty.unit_dual_norms(term.shape)[E > 0] @ term.unscaled(E)[E > 0]
        level = penalty.dual_norm(term.unscaled(G)) + float(margin)
    if not level < np.inf:
        return np.inf
    return (level * (1 + relative_rounding(term)) + _UNDERFLOW) / term.strength if level or G.any() else 0.0


def ridge_conjugate(term: BoundTerm, G: Array, E: Array) -> float:
    """A bound on ‖prox(G)‖² / 4μ, summed over the features that have a ridge."""
    rounding = relative_rounding(term)
    if term.penalty is None or term.penalty.absolute:
        excess = term.shrink(worst_sizes(term, G, E) * (1 + rounding), 1.0)
        squares = np.vecdot(excess, excess)
    else:  # a proximal operator moves no more than its argument
        G, E = term.unscaled(G), term.unscaled(E)
        moved = 0.0 if term.removed else np.linalg.norm(E) + rounding * np.linalg.norm(G)
        squares = np.square(np.linalg.norm(term.shrink(G, 1.0)) + moved)
    return float((squares / np.where(term.ridge == 0, np.inf, 4 * term.ridge)).sum()) * (1 + rounding)


@partial(
    lean_kernel, signature_or_function=[(any_layout(2), any_layout(2), types.boolean, types.float64[:, ::1])]
)
def _widen(G: Array, E: Array, one_sided: bool, sizes: Array) -> None:
    for group in range(len(sizes)):
        for j in range(len(G)):
            size = E[j, group] + (G[j, group] if one_sided else abs(G[j, group]))
            sizes[group, j] = 0.0 if size < 0 else size


@partial(lean_kernel, signature_or_function=[(any_layout(2),) * 3])
def pairing(G: Array, E: Array, W: Array) -> tuple[float, float, float]:
    """⟨G, W⟩, ⟨|G|, |W|⟩ and ⟨E, |W|⟩, summed column by column so that rounding grows slowly."""
    total = size = error = 0.0
    for group in range(W.shape[1]):
        column = 0.0
        for j in range(len(W)):
            column += G[j, group] * W[j, group]
            size += abs(G[j, group] * W[j, group])
            error += E[j, group] * abs(W[j, group])
        total += column
    return total, size, error
