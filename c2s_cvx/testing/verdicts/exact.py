"""Proof mode: both bounds in rational arithmetic.

Every float is a fraction, so sums, products and projections are exact. Only square roots are not, and each is
rounded in the direction that weakens the claim. The best point and the dual vector are mere proposals.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Mask, TooLargeError
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2
from c2s_cvx.testing.cases.declarations import summand_of_entries
from c2s_cvx.testing.verdicts.bounds import Bounds, Interval

MAX_ENTRIES = 200_000  # of X
MAX_FREE_WEIGHTS = 60  # their fractions grow with each one, so the time grows as the fifth power

_RATIONAL_NORMS = (L1, FeatureL2, GroupL2, BlockL2, FeatureMax)
_BITS = 128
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
    free = sum(int(mask.sum()) for term in problem.terms.values() if (mask := term.free_entries) is not None)
    entries = problem.n_rows * problem.n_features
    for size, limit, what in (
        (entries, MAX_ENTRIES, "entries of X"),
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
    """threshold·norm(entries) + ridge·‖entries‖². The threshold is None where it is infinite."""

    entries: np.ndarray
    threshold: Fraction | None
    ridge: Fraction
    is_maximum: bool  # the ∞-norm, and not the 2-norm

    def norm(self) -> Interval:
        return (
            Interval(*[abs(self.entries).max()] * 2) if self.is_maximum else root(self.entries @ self.entries)
        )

    def dual_norm(self) -> Fraction:
        """An upper bound on it."""
        return abs(self.entries).sum() if self.is_maximum else self.norm().high

    def conjugate(self, factor: Fraction) -> Fraction:
        """With a ridge, an upper bound on ‖prox(factor·entries)‖² / (4·ridge)."""
        if self.threshold is None:
            return _ZERO
        if not self.is_maximum:
            return max(factor * self.dual_norm() - self.threshold, _ZERO) ** 2 / (4 * self.ridge)
        sizes = sorted((factor * abs(entry) for entry in self.entries), reverse=True)
        level = max((total - self.threshold) / count for count, total in enumerate(accumulate(sizes), 1))
        return sum(min(size, max(level, _ZERO)) ** 2 for size in sizes) / (4 * self.ridge)


def _summands(term: BoundTerm, values: np.ndarray) -> Iterator[_Summand]:
    """The summands on which these values, in the shape of the term's weights, are not all zero."""
    penalty: Any = term.penalty or L1(0.0)
    numbers = summand_of_entries(penalty, term.shape).ravel()
    ridges, values = np.broadcast_to(term.ridge_column, term.shape).ravel(), values.ravel()
    members = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    for number, entries in enumerate(members):
        if any(values[entries]):
            weight = Fraction(1 if penalty.weights is None else penalty.weights[number])
            threshold = (
                Fraction(term.strength) * weight if term.strength < math.inf else None if weight else _ZERO
            )
            yield _Summand(
                values[entries], threshold, Fraction(ridges[entries[0]]), isinstance(penalty, FeatureMax)
            )


class ExactProblem:
    """A problem's rows as fractions."""

    def __init__(self, problem: Problem) -> None:
        self.terms, self.X, self.y = problem.terms, _fractions(problem.rows.dense()), _fractions(problem.y)
        self.weights = _fractions(problem.weighted(np.ones(problem.n_rows)))
        self.scales = {
            name: _fractions(term.unscaled(np.ones((term.shape[0], 1)))) for name, term in self.terms.items()
        }

    def objective(self, point: Point) -> Interval:
        """An interval that holds the objective of a feasible point."""
        residual, low, high = self.y, _ZERO, _ZERO
        for name, term in self.terms.items():
            W = _fractions(point[name])
            residual = residual - (self.X[:, term.columns] * W.T[term.grouping.index]).sum(axis=1)
            for summand in _summands(term, W / self.scales[name]):
                ridge, norm = summand.ridge * (summand.entries @ summand.entries), summand.norm()
                low, high = (
                    low + ridge + summand.threshold * norm.low,
                    high + ridge + summand.threshold * norm.high,
                )
        loss = self.weights @ (residual * residual)
        return Interval(loss + low, loss + high)

    def lower_bound(self, proposal: Array, best: Point) -> Fraction:
        """The dual objective at the proposal, moved off the free columns and shrunk until it is feasible."""
        dual, factor, correlations = self._projected(_fractions(proposal) * (self.weights > 0), best)
        summands = [
            summand
            for name, term in self.terms.items()
            for summand in _summands(term, self.scales[name] * _binding(term, correlations[name]))
        ]
        for summand in summands:
            if not summand.ridge and summand.threshold is not None:
                factor = min(factor, summand.threshold / summand.dual_norm())
        counted = self.weights > 0
        value = factor * (dual @ self.y) - factor**2 * (dual[counted] ** 2 / self.weights[counted]).sum() / 4
        conjugates = (_rounded_up(summand.conjugate(factor)) for summand in summands if summand.ridge)
        return max(value - sum(conjugates), _ZERO)

    def _correlations(self, dual: np.ndarray) -> dict[str, np.ndarray]:
        correlations = {}
        for name, term in self.terms.items():
            sums = _fractions(np.zeros(term.shape[::-1]))
            np.add.at(sums, term.grouping.index, self.X[:, term.columns] * dual[:, None])
            correlations[name] = sums.T
        return correlations

    def _projected(
        self, proposal: np.ndarray, best: Point
    ) -> tuple[np.ndarray, Fraction, dict[str, np.ndarray]]:
        """A ν that meets the free weights' constraints, as a vector and a factor, and its correlations.

        A nonnegative free weight needs Xᵀν ≤ 0. That is pinned to 0 if the weight is in use or in violation.
        """
        free = {name: mask for name, term in self.terms.items() if (mask := term.free_entries) is not None}
        pinned = {
            name: mask & ((best[name] > 0) | (not self.terms[name].nonnegative))
            for name, mask in free.items()
        }
        while True:
            dual, factor = self._orthogonal(proposal, pinned)
            correlations = self._correlations(dual)
            violated = {name: mask & (correlations[name] > 0) for name, mask in free.items()}
            if not any(mask.any() for mask in violated.values()):
                return dual, factor, correlations
            pinned = {name: pinned[name] | violated[name] for name in free}

    def _orthogonal(self, dual: np.ndarray, pinned: dict[str, Mask]) -> tuple[np.ndarray, Fraction]:
        columns = np.array([
            self.X[:, self.terms[name].columns[feature]] * (self.terms[name].grouping.index == group)
            for name, mask in pinned.items()
            for feature, group in np.argwhere(mask)
        ])  # fmt: skip
        if not len(columns):
            return dual, Fraction(1)
        weighted = columns * self.weights
        shift, denominator = _solve_semidefinite(_product(weighted, columns.T), columns @ dual)
        # Keeping the one large denominator apart spares every later sum a long division.
        return denominator * dual - shift @ weighted, Fraction(1, denominator)


def _binding(term: BoundTerm, correlations: np.ndarray) -> np.ndarray:
    return correlations * (correlations > 0) if term.nonnegative else correlations


def _rounded_up(value: Fraction) -> Fraction:
    """A short fraction just above this one, so that sums of many stay short."""
    return root(value).high ** 2


def _whole(values: np.ndarray) -> tuple[np.ndarray, int]:
    """Whole numbers, and the denominator that they share."""
    denominator = math.lcm(*(value.denominator for value in values.flat))
    return np.frompyfunc(int, 1, 1)(values * denominator), denominator


def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, through whole numbers, which multiply far faster than fractions."""
    (left, first), (right, second) = _whole(left), _whole(right)
    return (left @ right) * Fraction(1, first * second)


def _solve_semidefinite(matrix: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, int]:
    """A solution of a consistent system, as whole numbers and their denominator (Bareiss's elimination)."""
    system, previous = _whole(np.column_stack([matrix, vector]))[0], 1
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
