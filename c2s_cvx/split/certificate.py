"""Block-wise stationarity, proven from the raw rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from c2s_cvx._support.validation import Array
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import FitSubproblem, block_subproblems


@dataclass(frozen=True)
class Stationarity:
    """For "A", "B" and "H", a proven bound on what solving that block exactly would gain.

    Gains are relative to the objective, so they do not depend on the units.
    """

    objective: float
    gains: dict[str, float]

    @property
    def largest(self) -> float:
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
    A, B, H = problem.validated_factors(A, B, H)
    subproblems = block_subproblems(problem, A, B, H)
    loss, y = problem.loss_function, problem.rows.y
    fitted = subproblems["H"].fitted(H)
    objective = problem.total_loss(fitted) + sum(problem.penalty.terms(A, B, H))
    scale = max(objective, problem.resolution)
    own_dual = loss.dual(y, fitted)
    correlations = problem.correlations(problem.rows.weighted(own_dual))
    gains = {}
    for (name, subproblem), x in zip(subproblems.items(), (A, B, H), strict=True):
        gap = subproblem.gap_from(x, fitted, own_dual, correlations)
        if gap > tol * scale and propose is not None and (dual := propose(subproblem, x)) is not None:
            dual = problem.unweighted_dual(dual)
            gap = min(
                gap, subproblem.gap_from(x, fitted, dual, problem.correlations(problem.rows.weighted(dual)))
            )
        gains[name] = gap / scale
    return Stationarity(objective, gains)
