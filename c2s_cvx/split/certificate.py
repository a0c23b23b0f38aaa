"""Block-wise stationarity, proven from the raw rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from c2s_cvx._support.validation import Array
from c2s_cvx.split.evaluation import ACCURACY, DualVector
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import FitSubproblem, block_subproblems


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
    the bound holds whatever it offers. `methods.stationarity` proposes the optimal ones.
    """
    factors = problem.validated_factors(A, B, H)
    penalty = sum(problem.penalty.terms(*factors))
    evaluation = problem.evaluate(factors, penalty)
    objective, own_dual, gains = evaluation.loss + penalty, DualVector(evaluation, evaluation.own_dual), {}
    enough = max(tol, ACCURACY) * objective
    for (name, subproblem), x in zip(block_subproblems(problem, *factors).items(), factors, strict=True):
        gap = subproblem.gap_at(x, own_dual, enough)
        if gap > tol * objective and propose is not None and (dual := propose(subproblem, x)) is not None:
            gap = min(
                gap, subproblem.gap_at(x, DualVector(evaluation, problem.unweighted_dual(dual)), enough)
            )
        gains[name] = gap / objective if gap < objective else float(gap > 0)  # no objective is below 0
    return Stationarity(objective, gains)
