"""The fast method: descend, certify, and fall back to safer arithmetic if the certificate is not met."""

from contextlib import nullcontext

import numpy as np

from c2s_cvx._support.threads import own_threads
from c2s_cvx.convex import spans
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.reweighting import reweight
from c2s_cvx.convex.three_blocks import Outcome, certify_blocks, on_points

_MAX_ITERATIONS = 500
_SMALL = 20_000  # entries of X: BLAS starts no threads for so little


class FastSolver:
    """Solves problems that differ only in their λ, compressing the rows once for all of them."""

    def __init__(self) -> None:
        self.reduced: Reduced | None = None
        self.loaded = self.careful = False

    @on_points
    def __call__(
        self, problem: HierarchicalProblem, tol: float, max_iter: int | None, start: Blocks | None
    ) -> Outcome:
        limit = max_iter or _MAX_ITERATIONS
        with own_threads() if problem.X.size > _SMALL else nullcontext():
            outcome = self._attempt(problem, tol, limit, start)
            if outcome.certificate.relative_gap <= tol or (outcome.exhausted and max_iter):
                return outcome
            # Gram matrices square the condition number, so do without them.
            if not self.careful:
                self.loaded, self.careful = False, True
                usable = outcome.certificate.relative_gap < 1
                again = self._attempt(problem, tol, limit, outcome.blocks if usable else None)
                if (
                    again.certificate.objective <= outcome.certificate.objective
                    or again.certificate.relative_gap <= tol
                ):
                    outcome = again._replace(
                        history=outcome.history[:-1] + again.history if usable else again.history
                    )
            if outcome.certificate.relative_gap <= tol:
                return outcome
            from c2s_cvx.convex.solvers.three_level.polish import polish_blocks as polish

            if outcome.certificate.objective == np.inf:
                outcome = outcome._replace(blocks=problem.zeros())
            blocks, certificate = polish(problem, outcome.blocks, tol, outcome.certificate.dual)
            return outcome._replace(blocks=blocks, certificate=certificate)

    def _attempt(self, problem: HierarchicalProblem, tol: float, limit: int, start: Blocks | None) -> Outcome:
        if self.reduced is None:
            self.reduced = Reduced(problem)
        descent = Descent(problem, self.reduced, start)
        if problem.loss != "squared":
            return reweight(problem, descent, tol, limit, start, self.careful)
        if problem.free_level() == 2:  # each task alone, by least squares
            theta, P, _ = problem.zeros()
            blocks = theta, P, spans.least_squares(problem, 2, spans.root_weights(problem), problem.y).T
            certificate = certify_blocks(problem, blocks, None, tol)
            return Outcome(blocks, certificate, [certificate.objective])
        if not self.loaded:
            self.reduced.load(spans.root_weights(problem), problem.y.copy(), self.careful)
            self.loaded = True
        descent.begin()
        history, target = [descent.objective], tol / 2
        while True:
            moving = descent.run(target, problem.objective_floor, limit, history)
            blocks = descent.answer()
            certificate = certify_blocks(problem, blocks, None, tol)
            if certificate.relative_gap <= tol or not moving or len(history) > limit or target <= tol / 100:
                return Outcome(blocks, certificate, history, exhausted=len(history) > limit)
            target /= 100
