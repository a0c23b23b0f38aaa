"""Proof mode: both bounds in rational arithmetic.

Every float is a fraction, so sums, products and projections are exact. Only square roots are not, and each is
rounded in the direction that weakens the claim. The best point and the dual vector are mere proposals.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Indices, Mask, TooLargeError
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2
from c2s_cvx.testing.cases.declarations import row_weights, summand_of_entries
from c2s_cvx.testing.verdicts.bounds import Bounds, Interval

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
    free = sum(
        int(term.free_entries.sum()) for term in problem.terms.values() if term.free_entries is not None
    )
    for size, limit, what in (
        (problem.n_rows * problem.n_features, MAX_ENTRIES, "entries of X"),
        (free, MAX_FREE_WEIGHTS, "free weights"),
    ):
        if size > limit:
            raise TooLargeError(
                f"exact=True takes at most {limit:,} {what}, and this problem has {size:,}. "
                "Leave it out for the same bounds in floating point"
            )


def exact_bounds(problem: Problem, point: Point, best: Point, dual: Array | None) -> Bounds:
    """Intervals that hold the answer's objective and the optimum."""
    rational = ExactProblem(problem)
    objective = rational.objective(point)
    lower = _ZERO if dual is None else rational.lower_bound(dual, best)
    return Bounds(objective, Interval(lower, min(objective.high, rational.objective(best).high)))


def root(square: Fraction) -> Interval:
    """Fractions on either side of √square, within 2⁻¹²⁸ of it in relative terms."""
    # An even power of two brings the square to twice `_BITS` bits, however long its own fraction is.
    shift = Fraction(2) ** (
        _BITS + 1 - (square.numerator.bit_length() - square.denominator.bit_length()) // 2
    )
    scaled = square * shift * shift
    below = math.isqrt(math.floor(scaled))
    return Interval(below / shift, (below + (below * below < scaled)) / shift)


def outward(interval: Interval) -> tuple[float, float]:
    """The nearest floats that still enclose the interval."""
    low, high = interval
    below = float(min(low, 1e308) if low < math.inf else low)
    above = float(high) if high < 1e308 else math.inf
    return (
        math.nextafter(below, -math.inf) if below > low else below,
        math.nextafter(above, math.inf) if above < high else above,
    )


class _Summand(NamedTuple):
    """threshold·(the largest 2-norm among some parts of the weights) + ridge·‖those weights‖².

    Each row of `parts` lists one part's weights. Only `FeatureMax` has several parts.
    """

    parts: Indices
    threshold: Fraction
    ridge: Fraction

    def sizes(self, values: np.ndarray) -> Interval:
        """Bounds on each part's 2-norm."""
        return Interval(*np.transpose([root(part @ part) for part in values[self.parts]]))

    def conjugate(self, sizes: np.ndarray) -> Fraction:
        """With a ridge, an upper bound on ‖prox‖² / (4·ridge) at parts of these sizes."""
        totals = accumulate(sorted(sizes, reverse=True))
        level: Any = max(_ZERO, *((total - self.threshold) / count for count, total in enumerate(totals, 1)))
        clipped = np.minimum(sizes, level)
        return root(clipped @ clipped / (4 * self.ridge)).high ** 2  # rounded up, so that sums stay short


class ExactProblem:
    """A problem in fractions, with all weights in one vector. X[i, j] acts on weight `index[i, j]`."""

    def __init__(self, problem: Problem) -> None:
        self.terms = problem.terms
        self.y = _fractions(problem.y)
        self.weights = _fractions(row_weights(problem))
        self.floats = np.hstack([problem.rows.dense()[:, term.columns] for term in self.terms.values()])
        self.X = _fractions(self.floats)
        self.scales = _fractions(self._vector(lambda _, term: term.unscaled(np.ones(term.shape))))
        self.free = self._vector(lambda _, term: term.free_entries).astype(bool)
        self.signed = self._vector(lambda _, term: not term.nonnegative)

        self.summands: list[_Summand] = []
        start = 0
        indices = []
        for term in self.terms.values():
            numbers = start + np.arange(math.prod(term.shape)).reshape(term.shape)
            start += numbers.size
            indices.append(numbers.T[term.grouping.index])
            self.summands += _summands(term, numbers.ravel())
        self.index = np.hstack(indices)

    def _vector(self, values: Callable[[str, BoundTerm], Any]) -> np.ndarray:
        return np.concatenate(
            [np.broadcast_to(values(name, term), term.shape).ravel() for name, term in self.terms.items()]
        )

    def objective(self, point: Point) -> Interval:
        """An interval that holds the objective of a feasible point."""
        vector = _fractions(self._vector(lambda name, _: point[name]))
        residual = self.y - (self.X * vector[self.index]).sum(axis=1)
        total = np.full(2, self.weights @ residual**2)
        vector /= self.scales
        for summand in self.summands:
            total += summand.threshold * np.max(summand.sizes(vector), axis=1)
            total += summand.ridge * (vector[summand.parts] ** 2).sum()
        return Interval(*total)

    def lower_bound(self, proposal: Array, best: Point) -> Fraction:
        """The dual objective at the proposal, moved off the free columns and shrunk until it is feasible.

        A nonnegative free weight needs Xᵀν ≤ 0. That is pinned to 0 if the weight is in use or in violation.
        """
        counted = self.weights > 0
        pinned = self.free & (self.signed | self._vector(lambda name, _: best[name] > 0))
        while True:
            dual, factor = self._orthogonal(_fractions(proposal * counted), pinned)
            correlations = 0 * self.scales
            np.add.at(correlations, self.index, self.X * dual[:, None])
            violated = self.free & (correlations > 0)
            if not violated.any():
                break
            pinned |= violated

        binding = self.scales * correlations * (self.signed | (correlations > 0))
        sizes = [(summand, summand.sizes(binding).high) for summand in self.summands]
        for summand, size in sizes:
            if not summand.ridge and size.any():
                factor = min(factor, summand.threshold / size.sum())
        value = factor * (dual @ self.y) - factor**2 * (dual[counted] ** 2 / self.weights[counted]).sum() / 4
        return max(value - sum(each.conjugate(factor * size) for each, size in sizes if each.ridge), _ZERO)

    def _orthogonal(self, proposal: np.ndarray, pinned: Mask) -> tuple[np.ndarray, Fraction]:
        """The nearest ν that is orthogonal to the pinned weights' columns, as whole numbers and a factor.

        Whole numbers multiply far faster than fractions, each of whose sums takes a long division.
        """
        dual, denominator = _whole(proposal)
        if pinned.any():
            floats = [(self.floats * (self.index == weight)).sum(axis=1) for weight in np.flatnonzero(pinned)]
            columns = _whole(_fractions(floats))[0]
            weighted = columns * _whole(self.weights)[0]
            shift, determinant = _solve_semidefinite(np.column_stack([weighted @ columns.T, columns @ dual]))
            dual = determinant * dual - shift @ weighted
            denominator *= determinant
        return dual, Fraction(1, denominator)


def _summands(term: BoundTerm, numbers: Indices) -> Iterator[_Summand]:
    """A term's summands, given its weights' numbers. Those of infinite threshold are zero, and bind no ν."""
    penalty: Any = term.penalty or L1(0.0)
    summands = summand_of_entries(penalty, term.shape).ravel()
    ridges = np.broadcast_to(term.ridge_column, term.shape).ravel()
    for number, entries in enumerate(np.split(np.argsort(summands), np.cumsum(np.bincount(summands))[:-1])):
        weight = 1 if penalty.weights is None else penalty.weights[number]
        strength = term.strength if weight else 0
        if strength < math.inf:
            parts = numbers[entries].reshape((-1, 1) if isinstance(penalty, FeatureMax) else (1, -1))
            yield _Summand(parts, Fraction(strength) * Fraction(weight), Fraction(ridges[entries[0]]))


def _whole(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Whole numbers, and the denominator that they share."""
    denominator = math.lcm(*(value.denominator for value in values.flat))
    return np.frompyfunc(int, 1, 1)(values * denominator), denominator


def _solve_semidefinite(system: np.ndarray) -> tuple[np.ndarray, int]:
    """A solution of a consistent system [A | b] of whole numbers, and its denominator, after Bareiss."""
    previous = 1
    pivots = []
    for row in range(len(system)):
        if pivot := system[row, row]:  # otherwise the column depends on earlier ones, and its row is all zero
            below = slice(row + 1, None)
            system[below, below] = (
                pivot * system[below, below] - np.outer(system[below, row], system[row, below])
            ) // previous
            pivots.append(row)
            previous = pivot
    solution = np.zeros(len(system), object)
    for row in reversed(pivots):
        solution[row] = (previous * system[row, -1] - system[row, :-1] @ solution) // system[row, row]
    return solution, previous
