"""Refusing problems that have no minimiser.

The logistic and Poisson losses fall for ever in some direction on some rows. If free weights can move some
fitted values that way and none another way, the infimum is not attained. By the theorem of the alternative,
that is impossible exactly when some feasible dual point lies strictly inside its range. Newton's method on
the free columns usually finds one in a few steps; a linear program decides the rest.
"""

import operator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from c2s_cvx._support import child
from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.convex.certificate.columns import Columns
from c2s_cvx.convex.certificate.feasibility import free_entries
from c2s_cvx.convex.certificate.gap import Certificate, uncertainty
from c2s_cvx.convex.certificate.projection import projection
from c2s_cvx.convex.objective.design import Design
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms

_NEWTON_STEPS = 25
_TO_BOUNDARY = 0.9  # the share of its distance from the end of its range that a step may take from any row
_QUICK_ENTRIES = 20_000  # a smaller linear program ends before Ctrl-C could be missed
_DENSE_ENTRIES = 20_000_000

# What was last found to have a minimiser on each design: a path asks again at every point.
_CLEARED: "WeakKeyDictionary[Design, tuple[Any, ...]]" = WeakKeyDictionary()


class SeparableError(ValueError):
    """Unpenalised weights can lower the loss for ever, so there is no minimiser."""


def _open_question(problem: SumOfTerms) -> tuple[Array, Mask, dict[str, Mask]] | None:
    """Each row's direction of escape, the rows that count and the free entries, if there is any doubt."""
    escape = problem.loss_function.escape(problem.targets)
    if escape is None or not (free := free_entries(problem)):
        return None
    counted = problem.row_weights > 0
    facts = _facts(problem, escape, counted, free)
    is_cleared = all(map(np.array_equal, facts, _CLEARED.get(problem.design, (None,))))
    return None if is_cleared or not (escape * counted).any() else (escape, counted, free)


def _facts(problem: SumOfTerms, escape: Array, counted: Mask, free: dict[str, Mask]) -> tuple[Any, ...]:
    return escape, counted, *(free.get(name, np.False_) for name in problem.terms)


def may_be_separable(problem: SumOfTerms) -> bool:
    """Whether `require_minimiser` has anything to find out."""
    return _open_question(problem) is not None


def require_minimiser(problem: SumOfTerms, certificate: Certificate | None = None) -> None:
    """Raise `SeparableError`, naming the term and the group, if the problem has no minimiser.

    A certificate's dual point is exactly feasible, and is 0 wherever rounding leaves its sign in doubt. So it
    settles the matter if it is strictly inside its range.
    """
    if (question := _open_question(problem)) is None:
        return
    escape, counted, free = question
    if certificate is None or not (escape * certificate.dual > 0)[counted & (escape != 0)].all():
        _search(problem, escape, counted, free)
    _CLEARED[problem.design] = _facts(problem, *question)


def _search(problem: SumOfTerms, escape: Array, counted: Mask, free: dict[str, Mask]) -> None:
    columns, suspects = _interior_search(problem, free, escape, counted)
    is_independent = projection(problem, free, counted.astype(float)).is_kept if suspects.any() else suspects
    for component in np.flatnonzero(suspects).tolist():
        rows = columns.rows_of(component)
        rows = rows[counted[rows]]
        own = np.arange(*columns.bounds[component : component + 2])
        signed = np.array([problem.terms[name].nonnegative for name in columns.names])[columns.term[own]]
        direction = _escape_direction(
            columns.block(component, rows).matrix, escape[rows], signed, is_independent[own]
        )
        if direction is not None:
            targets = "labels" if problem.loss_function.binary else "zero counts"
            raise SeparableError(
                f"the {targets} are separable by {columns.place(own[np.abs(direction).argmax()])}, whose "
                f"unpenalised weights can grow without end, so the {problem.loss} loss has no minimiser. "
                "Use a positive penalty or a ridge"
            )


def _interior_search(
    problem: SumOfTerms, free: dict[str, Mask], escape: Array, counted: Mask
) -> tuple[Columns, Mask]:
    """The free columns, and the components where no ν orthogonal to them with `escape`'s signs was found."""
    parts = np.zeros((3, problem.n_rows))
    parts[0] = escape * counted
    limited = (escape != 0) & counted
    suspects: Any = True
    for _ in range(_NEWTON_STEPS):
        # Affine scaling: a row near the end of its range moves little.
        mover = projection(problem, free, np.where(limited, np.square(parts[0]), counted.astype(float)))
        moved = mover.project(parts, 1e-16)
        own = mover.columns.row_component
        count = mover.columns.count
        outside = limited & (escape * moved[0] <= uncertainty(moved))
        suspects = suspects & (np.bincount(own, outside, count + 1)[:-1] > 0)
        if not (suspects & ~mover.zeroed).any():
            break
        step = moved[0] - parts[0]
        taken = np.zeros(count + 1)
        np.maximum.at(taken, own[limited], -step[limited] / parts[0, limited])
        parts[0] += step * (_TO_BOUNDARY / np.maximum(taken, _TO_BOUNDARY))[own]
    return mover.columns, suspects


def _escape_direction(block: Any, escape: Array, signed: Mask, is_independent: Mask) -> Array | None:
    """Weights on the columns, at unit length, that move some rows along `escape` and none otherwise."""
    from scipy.optimize import LinearConstraint, milp

    moves = block.multiply(np.where(escape, escape, 1.0)[:, None]).tocsr()
    # A huge row or column would hide the others from the solver, and its size changes nothing. Columns are
    # first brought to a geometric mean of 1, which a few odd entries hardly move.
    counts = np.maximum(np.bincount(moves.indices, minlength=len(signed)), 1)
    typical = np.exp(np.bincount(moves.indices, np.log(np.abs(moves.data)), len(signed)) / counts)
    moves = moves.multiply(1 / typical).tocsr()
    for axis in (1, 0):
        lengths = np.expand_dims(np.sqrt(moves.power(2).sum(axis=axis)), axis)
        moves = moves.multiply(1 / np.where(lengths > 0, lengths, 1.0)).tocsr()
    lowest: Any = np.where(signed, 0.0, -np.inf)
    basis = None
    if not signed.any() and is_independent.any() and moves.shape[0] * moves.shape[1] <= _DENSE_ENTRIES:
        # In an orthonormal basis, no direction can hide below the solver's tolerances.
        moves, triangle = np.linalg.qr(moves[:, is_independent].toarray())
        basis = np.eye(len(signed))[:, is_independent] @ np.linalg.inv(triangle)
        lowest = -np.inf
    # With each move held in [0, 1], the largest total is 0 without separation and at least 1 with it.
    result = (child.call if moves.size > _QUICK_ENTRIES else operator.call)(
        milp,
        -(np.abs(escape) @ moves),
        constraints=LinearConstraint(moves, 0, np.abs(escape)),
        bounds=(lowest, np.inf),
    )
    if not (result.success and result.fun < -0.5):
        return None
    return result.x if basis is None else basis @ result.x
