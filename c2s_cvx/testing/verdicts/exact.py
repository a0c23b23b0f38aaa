"""Proof mode: both bounds in rational arithmetic, for the paper's model.

Every float is a fraction, so sums and products are exact. Only square roots are not, and each is rounded
in the direction that weakens the claim. The best point and the dual vector are mere proposals.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, TooLargeError
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem

MAX_ENTRIES = 200_000  # of X

Interval = tuple[Fraction, Fraction]

_BITS = 128
_fractions: Any = np.frompyfunc(Fraction, 1, 1)


def require_provable(problem: object) -> None:
    """Refuse what proof mode does not cover."""
    if not (
        isinstance(problem, HierarchicalProblem)
        and problem.loss == "squared"
        and problem.sample_weight is None
        and not problem.is_extended
        and min(problem.lambdas) > 0
    ):
        raise ValueError(
            "exact=True needs the paper's hierarchical model: the squared loss, three positive lambdas, "
            "and no sample weights, scales or ridges"
        )
    if problem.X.size > MAX_ENTRIES:
        raise TooLargeError(
            f"exact=True takes at most {MAX_ENTRIES:,} entries of X, and this problem has "
            f"{problem.X.size:,}. Leave it out for the same bounds in floating point"
        )


def root(square: Fraction) -> Interval:
    """Fractions on either side of √square, within 2⁻¹²⁸ of it in relative terms."""
    scaled, denominator = square.numerator * square.denominator << 2 * _BITS, square.denominator << _BITS
    below = math.isqrt(scaled)
    return Fraction(below, denominator), Fraction(below + (below * below < scaled), denominator)


class ExactProblem:
    """A problem's rows as fractions."""

    def __init__(self, problem: HierarchicalProblem) -> None:
        self.problem, self.X, self.y = problem, _fractions(problem.X), _fractions(problem.y)

    def objective(self, blocks: Blocks) -> Interval:
        """An interval that holds the objective. A block with an infinite λ must be zero."""
        theta, P, U = map(_fractions, blocks)
        weights = (theta + P.T)[self.problem.task_attribute] + U.T
        residual = self.y - (self.X * weights[self.problem.task_index]).sum(axis=1)
        low = high = (residual * residual).sum()
        for strength, squares in zip(self.problem.lambdas, _squares(theta, P, U), strict=True):
            for below, above in map(root, filter(None, squares)):
                low, high = low + Fraction(strength) * below, high + Fraction(strength) * above
        return low, high

    def lower_bound(self, proposal: Array) -> Fraction:
        """⟨ν, y⟩ − ‖ν‖²/4, at the proposal shrunk until it is feasible."""
        problem, dual = self.problem, _fractions(proposal)
        per_task = _fractions(np.zeros((problem.n_tasks, problem.n_features)))
        np.add.at(per_task, problem.task_index, self.X * dual[:, None])
        per_attribute = np.add.reduceat(per_task, problem.first_tasks)
        shrink = Fraction(1)
        groups = _squares(per_attribute.sum(axis=0), per_attribute.T, per_task.T)
        for strength, squares in zip(problem.lambdas, groups, strict=True):
            if strength < math.inf and (largest := root(squares.max())[1]):
                shrink = min(shrink, Fraction(strength) / largest)
        return max(shrink * (dual * self.y).sum() - shrink**2 * (dual * dual).sum() / 4, Fraction(0))


def _squares(theta: np.ndarray, P: np.ndarray, U: np.ndarray) -> tuple[np.ndarray, ...]:
    return theta * theta, (P * P).sum(axis=1), (U * U).sum(axis=0)


def exact_bounds(
    problem: HierarchicalProblem, blocks: Blocks, best: Blocks, dual: Array | None
) -> tuple[Interval, Interval]:
    """Intervals that hold the answer's objective and the optimum."""
    rational = ExactProblem(problem)
    objective = rational.objective(blocks)
    lower = Fraction(0) if dual is None else rational.lower_bound(dual)
    return objective, (lower, min(objective[1], rational.objective(best)[1]))


def relative(objective: Interval, optimum: Interval) -> tuple[Fraction | float, Fraction | float]:
    """Bounds on objective / optimum − 1. With an optimum of 0 they are 0 or infinite."""
    low, high = (
        max(value / bound - 1, Fraction(0)) if bound else math.inf if value else Fraction(0)
        for value, bound in zip(objective, reversed(optimum), strict=True)
    )
    return low, high


def outward(low: Fraction | float, high: Fraction | float) -> tuple[float, float]:
    """The nearest floats that still enclose the interval."""
    below, above = (
        float(min(low, 1e308) if low < math.inf else low),
        float(high) if high < 1e308 else math.inf,
    )
    return (
        math.nextafter(below, -math.inf) if below > low else below,
        math.nextafter(above, math.inf) if above < high else above,
    )
