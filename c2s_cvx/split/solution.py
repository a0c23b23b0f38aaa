"""The options of SPLIT's `solve`, and what it returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, choice, count, frozen, number
from c2s_cvx.split.certificate import Stationarity
from c2s_cvx.split.penalty import Factors
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.status import Status

Terms = tuple[float, float, float, float]  # of Eq. 1: the loss, and the penalties on A, B and H

_MAX_ITER = {"fast": 100_000, "cvxpy": 2_000}  # sweeps, and rounds of three solves


@dataclass(frozen=True)
class SplitOptions:
    """See `c2s_cvx.solve`."""

    method: str = "fast"
    tol: float = 1e-8
    max_iter: int | None = None
    solver: str | None = None
    restarts: int | None = None
    seed: int = 0
    polish: bool = True

    def __post_init__(self) -> None:
        choice("method", self.method, _MAX_ITER)
        number("tol", self.tol)
        count("seed", self.seed, 0)
        if self.restarts is not None:
            count("restarts", self.restarts, 0)
        if self.max_iter is not None:
            count("max_iter", self.max_iter)
        if self.method == "fast" and (self.solver is not None or not self.polish):
            raise ValueError(f'{"solver" if self.polish else "polish"} applies only to method="cvxpy"')

    @property
    def limit(self) -> int:
        """The most iterations from one start."""
        return self.max_iter or _MAX_ITER[self.method]


@dataclass(frozen=True, eq=False)
class History:
    """The terms of Eq. 1 at the start and after each step that lowered it."""

    loss: Array
    penalty_A: Array
    penalty_B: Array
    penalty_H: Array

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


class Ending(NamedTuple):
    """A method's last point, the way there, and the objective that each start reached."""

    factors: Factors
    stationarity: Stationarity
    history: list[Terms]
    iterations: int
    reached: list[float]


def conclude(problem: SplitProblem, ending: Ending, options: SplitOptions) -> SplitSolution:
    """Give a method's last point the status that its certificate earns."""
    A, B, H = (frozen(np.ascontiguousarray(factor)) for factor in ending.factors)
    if ending.stationarity.largest <= options.tol:
        status = Status.STATIONARY if B.any() and H.any() else Status.ZERO
    else:
        status = Status.ITERATION_LIMIT if ending.iterations >= options.limit else Status.STALLED
    return SplitSolution(
        A,
        B,
        H,
        view_sizes=problem.view_sizes,
        status=status,
        stationarity=ending.stationarity,
        history=History(*frozen(np.array(ending.history).T)),
        iterations=ending.iterations,
        method=options.method,
        problem=problem,
        restart_objectives=tuple(ending.reached),
    )
