"""The tuned solver for the three-level model: descend, and certify."""

import numpy as np

from c2s_cvx._support.sums import ones
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.reweighting import reweight
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels

_MAX_ITERATIONS = 100
_TARGETS = (0.5, 0.005)  # shares of the tolerance: the second is for when the estimate of the gap was too low


class ThreeLevelSolver:
    """Solves problems that differ only in their strengths, compressing the rows once for all of them."""

    def __init__(self, by_svd: bool = False) -> None:
        self.by_svd, self.stages = by_svd, ("three-level by SVD" if by_svd else "three-level",)
        self.reduced: Reduced | None = None

    def __call__(self, levels: ThreeLevels, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        problem, limit = levels.problem, max_iter or _MAX_ITERATIONS
        if self.reduced is None:
            self.reduced = Reduced(levels, self.by_svd)
            if problem.loss_function.quadratic:
                weights = problem.sample_weight
                self.reduced.load(
                    ones(problem.n_rows) if weights is None else np.sqrt(weights), problem.y.copy()
                )
        descent = Descent(levels, self.reduced, start)
        if not problem.loss_function.quadratic:
            return Outcome(*reweight(descent, tol, limit, start)[:-1], self.stages)
        history: list[float] = []
        for share in _TARGETS:
            history[-1:] = descent.run(share * tol, limit - len(history[1:]))
            point = descent.answer()
            certificate = certify_point(problem, point, None, tol)
            if certificate.relative_gap <= tol or descent.is_stalled or len(history) > limit:
                break
        return Outcome(point, certificate, history, len(history) > limit, self.stages)
