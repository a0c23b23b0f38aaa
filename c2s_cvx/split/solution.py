"""What solving SPLIT, or one of its convex subproblems, returns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, frozen
from c2s_cvx.split.certificate import Stationarity
from c2s_cvx.split.objective import Factors
from c2s_cvx.split.options import Options
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem
from c2s_cvx.status import Status


@dataclass(frozen=True, eq=False)
class History:
    """The terms of Eq. 1 at the start and after each step that lowered it."""

    loss: Array
    penalty_A: Array
    penalty_B: Array
    penalty_H: Array

    @classmethod
    def of(cls, terms: Any) -> "History":
        """From one (loss, penalty_A, penalty_B, penalty_H) per step."""
        return cls(*frozen(np.array(terms, dtype=np.float64).reshape(-1, 4).T))

    @property
    def objective(self) -> Array:
        return self.loss + self.penalty_A + self.penalty_B + self.penalty_H

    def __len__(self) -> int:
        return len(self.loss)


@dataclass(frozen=True, eq=False)
class SplitSolution:
    """A point of a `SplitProblem` and its certificate.

    Attributes
    ----------
    A, B, H : arrays
        The factors. `coefficients` holds them by name, and `W` and `Theta` are their products.
    status : Status
        "stationary" if no one of A, B and H can lower the objective by more than `tol` of it, "zero" if
        that holds at Θ = 0 (always a local minimum), and otherwise "iteration_limit" or "stalled".
    stationarity : Stationarity
        The proven bound on each block's gain.
    history : History
        The terms of the objective at the start and after each step that lowered it.
    iterations : int
        Sweeps of the fast method, or rounds of the CVXPY method, from the start that won.
    restart_objectives : tuple of float
        What each start reached, in the order in which they ran.

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> solution = c2s.solve(c2s.SplitProblem([[1.0]], [4.0], view_sizes=[1], n_topics=1))
    >>> print(solution.status, solution.fitted.round(2))
    stationary [3.63]
    """

    A: Array
    B: Array
    H: Array
    view_sizes: tuple[int, ...]
    status: Status
    stationarity: Stationarity
    history: History
    iterations: int
    method: str
    problem: SplitProblem = field(repr=False)
    restart_objectives: tuple[float, ...] = ()

    @property
    def coefficients(self) -> dict[str, Array]:
        """A, B and H by name: a point for the problem's `objective`, `fitted` and `gradient`."""
        return {"A": self.A, "B": self.B, "H": self.H}

    @property
    def fitted(self) -> Array:
        """The fitted value of each row, task after task."""
        return self.problem.fitted_by(self.Theta)

    @property
    def W(self) -> Array:
        """A ∘ B, as (features, topics)."""
        return self.A * np.repeat(self.B, self.view_sizes, axis=0)

    @property
    def Theta(self) -> Array:
        """W H, as (features, tasks). Task t predicts X Θ[:, t] / V."""
        return self.W @ self.H

    @property
    def objective(self) -> float:
        """The value of Eq. 1."""
        return self.stationarity.objective

    @property
    def relative_gap(self) -> float:
        """The most that any one block could gain. It says nothing of the distance to the global minimum."""
        return self.stationarity.largest

    def __repr__(self) -> str:
        return (
            f"SplitSolution({self.status}, objective={self.objective:.10g}, "
            f"largest block gain={self.relative_gap:.1e}, "
            f"{np.count_nonzero(self.B)} of {self.B.size} blocks in use, {self.iterations} iterations)"
        )


class Outcome(NamedTuple):
    """A solver's last point, its history of Eq. 1's four terms, and the objective that each start reached."""

    factors: Factors
    stationarity: Stationarity
    history: list[tuple[float, float, float, float]]
    iterations: int
    reached: list[float]


def conclude(problem: SplitProblem, outcome: Outcome, options: Options) -> SplitSolution:
    """Give a solver's last point the status that its certificate earns."""
    A, B, H = (frozen(np.ascontiguousarray(factor)) for factor in outcome.factors)
    if outcome.stationarity.largest <= options.tol:
        status = Status.STATIONARY if B.any() and H.any() else Status.ZERO
    else:
        status = Status.ITERATION_LIMIT if outcome.iterations >= options.limit else Status.STALLED
    return SplitSolution(
        A, B, H, problem.view_sizes, status, outcome.stationarity, History.of(outcome.history),
        outcome.iterations, options.method, problem, tuple(outcome.reached),
    )  # fmt: skip


@dataclass(frozen=True, eq=False)
class BlockSolution:
    """The answer `x` to a convex subproblem. `subproblem.gap(other, dual)` judges any other point sharply."""

    x: Array
    objective: float
    gap: float
    relative_gap: float
    dual: Array | None
    status: Status

    @property
    def lower_bound(self) -> float:
        return max(self.objective - self.gap, 0.0)

    def __repr__(self) -> str:
        return (
            f"BlockSolution({self.status}, objective={self.objective:.10g}, "
            f"relative_gap={self.relative_gap:.1e})"
        )


def conclude_block(
    subproblem: Subproblem, x: Array, dual: Array | None, tol: float, out_of_iterations: bool = False
) -> BlockSolution:
    """Give a point of a subproblem the status that its gap earns."""
    objective, gap = subproblem.objective(x), subproblem.gap(x, dual)
    relative_gap = gap / (objective - gap) if gap < objective else np.inf if gap else 0.0
    missed = Status.ITERATION_LIMIT if out_of_iterations else Status.STALLED
    status = Status.OPTIMAL if relative_gap <= tol else missed
    return BlockSolution(frozen(x), objective, gap, relative_gap, dual, status)
