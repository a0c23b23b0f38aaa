"""Proof mode: both bounds in rational arithmetic.

Every float is a fraction, so sums, products and projections are exact. Only square roots are not, and each is
rounded in the direction that weakens the claim. Whatever comes from floating point is a mere proposal.
"""

import math
import sys
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Mask, TooLargeError
from c2s_cvx.convex.certificate.feasibility import free_entries
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2
from c2s_cvx.testing.cases.models import free_columns, summand_of_entries
from c2s_cvx.testing.verdicts.bounds import Bounds, Interval
from c2s_cvx.testing.verdicts.report import Report

MAX_ENTRIES = 200_000  # of X
MAX_FREE_WEIGHTS = 60  # their fractions grow with each one, so the time grows as the fifth power

_RATIONAL_NORMS = (L1, FeatureL2, GroupL2, BlockL2, FeatureMax)
_BITS = 128  # of a root: its rounding is then far below any tolerance that doubles can meet
_ZERO = Fraction(0)
_fractions: Any = np.frompyfunc(Fraction, 1, 1)


def require_provable(problem: object) -> None:
    """Refuse what proof mode does not cover."""
    if not (isinstance(problem, Problem) and problem.loss_function.quadratic):
        raise ValueError("exact=True needs a Problem with the squared loss")
    for name, term in problem.terms.items():
        if term.penalty is not None and type(term.penalty) not in _RATIONAL_NORMS:
            raise ValueError(
                f"term {name!r}: exact=True cannot evaluate {type(term.penalty).__name__} in fractions. "
                f"It takes {', '.join(kind.__name__ for kind in _RATIONAL_NORMS)}"
            )
    free = sum(map(np.sum, free_entries(problem).values()))
    for size, limit, what in (
        (problem.n_rows * problem.n_features, MAX_ENTRIES, "entries of X"),
        (free, MAX_FREE_WEIGHTS, "free weights"),
    ):
        if size > limit:
            raise TooLargeError(
                f"exact=True takes at most {limit:,} {what}, and this problem has {size:,}. "
                "Leave it out for the same bounds in floating point"
            )


def exact_bounds(problem: Problem, point: Point, rounded: Bounds) -> Bounds:
    """The bounds proven again, from the best point and the dual vector of those in floating point."""
    rational = ExactProblem(problem)
    objective = rational.objective(point)
    lower = _ZERO if rounded.dual is None else rational.lower_bound(rounded.dual, rounded.best)
    return Bounds(objective, lower, min(objective.high, rational.objective(rounded.best).high))


def in_floats(report: Any) -> Report:
    """A report in fractions with its bounds rounded outward."""
    return replace(
        report,
        suboptimality=_outward(*report.suboptimality),
        optimum=_outward(*report.optimum),
        exact_bounds=report.suboptimality,
    )


def root(square: Fraction) -> Interval:
    """Fractions on either side of √square, within 2⁻¹²⁸ of it in relative terms."""
    # An even power of two brings the square to twice `_BITS` bits, however long its own fraction is.
    shift = Fraction(2) ** (
        _BITS + 1 - (square.numerator.bit_length() - square.denominator.bit_length()) // 2
    )
    scaled = square * shift * shift
    below = math.isqrt(math.floor(scaled))
    return Interval(below / shift, (below + (below * below < scaled)) / shift)


def _outward(low: Any, high: Any) -> tuple[float, float]:
    """Floats that enclose an interval of numbers that are not negative."""
    below, above = (float(min(end, sys.float_info.max)) for end in (low, high))
    return math.nextafter(below, 0.0), math.nextafter(above, math.inf) if high else 0.0


def _norms(term: BoundTerm, W: np.ndarray, dual: bool = False) -> Interval:
    """Bounds on the norm, or the dual norm, of each summand of a term's penalty."""
    if isinstance(term.penalty, FeatureMax):
        sizes = abs(W).sum(axis=1) if dual else abs(W).max(axis=1)
        return Interval(sizes, sizes)
    summands = summand_of_entries(term.penalty, term.shape)
    squares = np.full(summands.max() + 1, _ZERO)
    np.add.at(squares, summands, W * W)
    return Interval(*np.transpose([*map(root, squares)]))


def _thresholds(term: BoundTerm) -> Any:
    """What each summand's norm is multiplied by. The strength must be finite."""
    weights = getattr(term.penalty, "weights", None)
    return Fraction(term.strength) * (1 if weights is None else _fractions(weights))


def _scales(term: BoundTerm) -> np.ndarray:
    return _fractions(term.unscaled(np.ones(term.shape)))


def _projected(term: BoundTerm, G: Array) -> Array:
    """The nearest point of the penalty's dual ball, in floating point."""
    nearest = G - term.shrink(G, 1.0)
    if term.penalty and nearest.any():  # beside a weak penalty that difference has lost digits
        nearest *= min(term.strength / term.penalty.dual_norm(nearest), 1.0)
    return nearest


class ExactProblem:
    """A problem in fractions."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.X = _fractions(problem.rows.dense())
        self.weights = _fractions(problem.row_weights)
        self.y = _fractions(problem.targets) - (0 if problem.offset is None else _fractions(problem.offset))

    def objective(self, point: Point) -> Interval:
        """An interval that holds the objective of a feasible point."""
        residual = self.y
        total = np.full(2, _ZERO)
        for name, term in self.problem.terms.items():
            W = _fractions(point[name])
            residual = residual - (self.X[:, term.columns] * W.T[term.grouping.index]).sum(axis=1)
            W /= _scales(term)
            total += (_fractions(term.ridge_column) * W * W).sum()
            if term.strength < math.inf:
                total += np.sum(_thresholds(term) * np.array(_norms(term, W)), axis=1)
        return Interval(*total + self.weights @ residual**2)

    def lower_bound(self, proposal: Array, best: Point) -> Fraction:
        """The dual objective at the proposal, moved off the free columns and shrunk until it is feasible.

        A nonnegative free weight needs Xᵀν ≤ 0. That is pinned to 0 if the weight is in use or in violation.
        """
        terms = self.problem.terms
        counted = self.weights > 0
        free = free_entries(self.problem)
        pinned = {name: free[name] & ((best[name] > 0) | (not terms[name].nonnegative)) for name in free}
        while True:
            dual, denominator = self._orthogonal(_fractions(proposal * counted), pinned)
            correlations = {name: self._binding(term, dual) / denominator for name, term in terms.items()}
            violated = {name: free[name] & (correlations[name] > 0) for name in free}
            if not any(map(np.any, violated.values())):
                break
            pinned = {name: pinned[name] | violated[name] for name in free}

        # Split the correlations in any way. One part must lie within the penalty's dual ball, which
        # shrinking ν sees to. The ridge pays rest² / (4·ridge) for the rest, which is best taken as the prox.
        factor = Fraction(1)
        quadratic = (dual[counted] ** 2 / self.weights[counted]).sum() / denominator**2
        for name, term in terms.items():
            G = correlations[name]
            if term.has_ridge:
                ridges = np.full(term.shape, term.ridge_column)
                ridged = ridges > 0
                within = np.where(ridged, _fractions(_projected(term, G.astype(float))), G)
                quadratic += ((G - within)[ridged] ** 2 / _fractions(ridges[ridged])).sum()
                G = within
            if term.strength < math.inf:
                for threshold, size in np.broadcast(_thresholds(term), _norms(term, G, dual=True).high):
                    if factor * size > threshold:
                        factor = threshold / size
        return max(factor * (dual @ self.y) / denominator - factor**2 * quadratic / 4, _ZERO)

    def _binding(self, term: BoundTerm, dual: np.ndarray) -> np.ndarray:
        """Xᵀν in the units of the term's penalty, less what a sign constraint takes up."""
        G = np.full(term.shape, _ZERO)
        np.add.at(G.T, term.grouping.index, self.X[:, term.columns] * dual[:, None])
        return _scales(term) * (G * (G > 0) if term.nonnegative else G)

    def _orthogonal(self, proposal: np.ndarray, pinned: dict[str, Mask]) -> tuple[np.ndarray, int]:
        """The nearest ν that is orthogonal to the pinned weights' columns, as whole numbers over one.

        Whole numbers multiply far faster than fractions, each of whose sums takes a long division.
        """
        dual, denominator = _whole(proposal)
        columns = _whole(_fractions(free_columns(self.problem, pinned).T))[0]
        weighted = columns * _whole(self.weights)[0]
        shift, determinant = _solve_semidefinite(np.column_stack([weighted @ columns.T, columns @ dual]))
        return determinant * dual - shift @ weighted, determinant * denominator


def _whole(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Whole numbers, and the denominator that they share."""
    denominator = math.lcm(*(value.denominator for value in values.flat))
    return np.frompyfunc(int, 1, 1)(values * denominator), denominator


def _solve_semidefinite(system: np.ndarray) -> tuple[np.ndarray, int]:
    """A solution of a consistent system [A | b] of whole numbers, and its denominator, after Bareiss."""
    previous = 1
    for row, equation in enumerate(system):
        if pivot := equation[row]:  # otherwise the column depends on earlier ones, and its row is all zero
            others = np.arange(len(system)) != row
            rest = system[others, row:]
            system[others, row:] = (pivot * rest - np.outer(rest[:, 0], equation[row:])) // previous
            previous = pivot
    return system[:, -1], previous
