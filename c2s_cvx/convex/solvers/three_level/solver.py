"""The three-level model as an inner solver: each model is a weighted least-squares problem."""

import numpy as np

from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.solvers.loop import PROGRESS, InnerSolver, RowIterate
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.solvers.three_level.first_order import accelerate
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.shape import three_levels
from c2s_cvx.convex.solvers.unknowns import is_dense
from c2s_cvx.losses import Logistic

MODEL_STEPS = 50  # of the descent on one model; it needs about five
_ROUGHEST = 1e-4  # a model costs as much to set up as several steps, so it is worth at least this accuracy


class ThreeLevel(InnerSolver):
    """Under the squared loss the rows are compressed once, and the descent's steps are the iterations."""

    name = "three-level"
    scope = "a dense X with L1 on common weights, GroupL2 by task, and perhaps FeatureL2 by groups of tasks"
    reduced: Reduced | None = None

    def take(self, problem: SumOfTerms) -> bool:
        self.levels = three_levels(problem) if is_dense(problem) else None
        self.descent: Descent | None = None
        return self.levels is not None

    def suits(self, problem: SumOfTerms) -> bool:
        """With no norm on the tasks, the splitting needs one factorisation."""
        return self.levels is not None and self.levels.task_term.strength > 0

    def improve(self, iterate: RowIterate) -> bool:
        problem = iterate.problem
        assert self.levels is not None
        if self.reduced is None:
            self.reduced = Reduced(self.levels)
            if problem.loss_function.quadratic:
                self.reduced.load(np.sqrt(problem.row_weights), problem.residual_at(0.0))
        if self.descent is None:
            self.descent = Descent(self.levels, self.reduced, iterate.start)
            if type(problem.loss_function) is Logistic and iterate.limit > 1:
                self._warm_up(iterate, self.descent)
                return True
        descent = self.descent
        if problem.loss_function.quadratic:
            objectives = descent.run(iterate.accuracy, min(iterate.iterations_left, MODEL_STEPS))
            iterate.move(descent.answer(), objectives)
            iterate.error = iterate.relative(descent.estimate)
            return not descent.is_stalled and len(objectives) <= MODEL_STEPS
        curvature = iterate.curvature()
        targets = iterate.current.rows + iterate.slope / np.where(curvature, curvature, np.inf)
        self.reduced.load(np.sqrt(0.5 * curvature), targets)
        descent.run(min(iterate.accuracy, _ROUGHEST), MODEL_STEPS, iterate.current.objective)
        if iterate.follow(descent.answer(), curvature) < 1:
            descent.shared = self.levels.shared(iterate.point)
        iterate.error = iterate.relative(descent.estimate) + iterate.mismatch
        return not descent.is_stuck

    def _warm_up(self, iterate: RowIterate, descent: Descent) -> None:
        before = iterate.current.objective
        shared, users, movement = accelerate(descent, iterate.start, before, iterate.tol)
        reached = iterate.evaluate(descent.levels.point(shared, users))
        if reached.objective < before * (1 - PROGRESS):
            iterate.advance(reached)
            descent.shared = shared
            descent.is_cold = False
        # The gap is of first order in the last step, and the objective's error of second.
        iterate.mismatch = iterate.relative(movement)
        iterate.error = iterate.mismatch**0.5
