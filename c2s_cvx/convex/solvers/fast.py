"""`method="fast"`: the inner solvers that suit a problem, in turn."""

from collections.abc import Iterator
from contextlib import nullcontext

from c2s_cvx._support import validation
from c2s_cvx._support.threads import own_threads
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.coordinate.alternation import Alternation
from c2s_cvx.convex.solvers.coordinate.descent import CoordinateDescent
from c2s_cvx.convex.solvers.easier import defeats_solvers
from c2s_cvx.convex.solvers.loop import InnerSolver, RowIterate, minimise
from c2s_cvx.convex.solvers.newton.proximal_point import Newton
from c2s_cvx.convex.solvers.splitting.douglas_rachford import Splitting
from c2s_cvx.convex.solvers.three_level.solver import ThreeLevel

# From the quickest, where it suits, to the sturdiest.
INNER_SOLVERS: dict[str, type[InnerSolver]] = {
    kind.name: kind for kind in (ThreeLevel, Alternation, Splitting, CoordinateDescent, Newton)
}

_SMALL = 20_000  # entries of X: BLAS starts no threads for so little


class FastSolver:
    """Solves problems that differ only in their strengths. Given a `solver`, it uses that one alone."""

    def __init__(self, solver: str | None = None) -> None:
        if solver is not None:
            validation.choice("solver", solver, INNER_SOLVERS)
        self.only = solver
        self.inner: dict[str, InnerSolver] = {}

    def __call__(self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        with own_threads() if problem.X.size > _SMALL else nullcontext():
            iterate = RowIterate(problem, tol, max_iter, start)
            return minimise(iterate, self._solvers(problem, iterate))

    def _solvers(self, problem: SumOfTerms, iterate: RowIterate) -> Iterator[InnerSolver]:
        if not problem.kept_terms:
            return
        for name in [self.only] if self.only else INNER_SOLVERS:
            if name not in self.inner:
                self.inner[name] = INNER_SOLVERS[name]()
            inner = self.inner[name]
            if inner.take(problem) and (self.only or inner.suits(problem)):
                yield inner
                if defeats_solvers(problem, iterate.point):  # an easier problem is the quicker way
                    return
            elif self.only:
                raise ValueError(f"solver {name!r} cannot take this problem. It takes {inner.scope}")
