"""The options of SPLIT's `solve`."""

from dataclasses import dataclass

from c2s_cvx._support.validation import choice, count, number
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import ScaleSubproblem, Subproblem

_MAX_ITER = {"fast": 100_000, "cvxpy": 2_000}  # sweeps, and rounds of three solves


@dataclass(frozen=True)
class Options:
    """See `c2s_cvx.solve`."""

    method: str = "fast"
    tol: float = 1e-8
    max_iter: int | None = None
    solver: str | None = None
    restarts: int | None = None
    seed: int = 0
    polish: bool = True

    @property
    def limit(self) -> int:
        """The most iterations from one start."""
        return self.max_iter or _MAX_ITER[self.method]

    def check(self, problem: SplitProblem | Subproblem) -> None:
        """Raise a ValueError if an option is bad, or does not suit the problem."""
        choice("method", self.method, _MAX_ITER)
        number("tol", self.tol)
        if self.restarts is not None:
            count("restarts", self.restarts, 0)
        count("seed", self.seed, 0)
        if self.max_iter is not None:
            count("max_iter", self.max_iter)
        if self.method == "cvxpy":
            return
        if self.solver is not None or not self.polish:
            raise ValueError(f'{"solver" if self.polish else "polish"} applies only to method="cvxpy"')
        loss = (problem.problem if isinstance(problem, Subproblem) else problem).loss_function
        if not isinstance(loss, SmoothLoss) and not isinstance(problem, ScaleSubproblem):
            raise ValueError(
                f'the {loss.name} loss is not smooth, which the fast method needs. Use method="cvxpy"'
            )
