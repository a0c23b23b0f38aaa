"""Block-wise stationarity, proven from the raw rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from c2s_cvx._support.validation import Array, TooLargeError
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import ACCURACY, DualVector, Evaluation, FitSubproblem, block_subproblems


@dataclass(frozen=True)
class Stationarity:
    """For "A", "B" and "H", a proven bound on what solving that block exactly would gain.

    Gains are relative to the objective, so they do not depend on the units. They include every rounding
    error of their own computation.
    """

    objective: float
    gains: dict[str, float]

    @property
    def largest(self) -> float:
        """The largest of the three gains."""
        return max(self.gains.values())


def certify(
    problem: SplitProblem,
    A: Any,
    B: Any,
    H: Any,
    propose: Callable[[FitSubproblem, Array], Array | None] | None = None,
    tol: float = 0.0,
) -> Stationarity:
    """Bound each block's gain by its duality gap at the point's own residual.

    That can be loose. Where it is above `tol`, `propose(subproblem, x)` may offer a sharper dual vector;
    the bound holds whatever it offers. `blocks.stationarity` proposes the optimal ones.
    """
    factors = problem.validated_factors(A, B, H)
    penalty = sum(problem.penalty.terms(*factors))
    evaluation = Evaluation(problem, factors, penalty)
    objective = evaluation.loss + penalty
    own_dual = DualVector(evaluation)
    enough = max(tol, ACCURACY) * objective
    gains = {}
    for subproblem, x in zip(block_subproblems(problem, factors), factors, strict=True):
        gap = subproblem.gap_at(x, own_dual, enough)
        if gap > tol * objective and propose is not None:
            with suppress(TooLargeError):  # a block that cannot be solved keeps its own gap
                gap = min(gap, subproblem.gap_at(x, DualVector(evaluation, propose(subproblem, x)), enough))
        # No objective is below 0, so no gain is above 1.
        gains[subproblem.block] = gap / objective if gap < objective else float(gap != 0)
    return Stationarity(objective, gains)
