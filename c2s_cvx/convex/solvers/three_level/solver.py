"""The three-level model as an inner solver: each model is a weighted least-squares problem.

Under the logistic loss, accelerated proximal gradient steps come first, at one pass over the rows each. They
bring the rows' curvatures near their final values before the first Newton step, and finish small problems.
"""

import math

import numpy as np

from c2s_cvx._support.compiled import PLAIN, TRANSPOSED, Fields, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.sums import add, dot, is_ascending
from c2s_cvx._support.threads import spread
from c2s_cvx._support.validation import Array, frozen
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.solvers.loop import PROGRESS, InnerSolver, RowIterate
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.solvers.three_level.feature_kernels import merged_prox
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.shape import ThreeLevels, three_levels
from c2s_cvx.convex.solvers.unknowns import is_dense
from c2s_cvx.losses import Logistic

dgemv = fortran("blas", "dgemv")

MODEL_STEPS = 50  # of the descent on one model; it needs about five
_WARM_DAMPING = 0.02  # of the Hessian: the gradient steps end near where the true one serves
_ROUGHEST = 1e-4  # a model costs as much to set up as several steps, so it is worth at least this accuracy

# This many steps cost as much as compressing the rows for two Newton steps. Rotating, row for row, does too.
_GRADIENT_STEPS = 30
# On a small problem the interpreter's share of a Newton step pays for hundreds of steps more. These four are
# in entries of X.
_SMALL = 5_000
_INTERPRETER_WORK = 750_000
_STEP_OVERHEAD = 2_000
_LONG = 8_000_000  # with more, the steps take too long for Ctrl-C to wait
_ONE_NEWTON_STEP = 1e-7  # the squared step, relative to the objective, from which one Newton step will do
# A step's inverse length, relative to the curvature along the last one, and the fastest that it may fall.
_USER_MARGIN = 3.0
_SHARED_MARGIN = 1.5
_DECAY = 0.7
_LIGHTEST_TASK = 1e-3  # of the heaviest one's weight, so that no first step is wild
_TINY = 1e-200
# The rows that the gradient steps keep for a task's u, or an attribute's θ + p. A task's slopes were taken at
# the θ + p + u `_EVALUATED`. An attribute's next slopes are `_GATHERED` from its tasks.
_KEPT_ROWS = 5
_PREVIOUS, _CURRENT, _AHEAD, _SLOPES, _EVALUATED = range(_KEPT_ROWS)
_GATHERED = _EVALUATED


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
            # From a start, Newton's method is quicker, unless the interpreter is most of its time.
            is_worth_warming = iterate.start is None or problem.X.size < _SMALL
            if type(problem.loss_function) is Logistic and iterate.limit > 1 and is_worth_warming:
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
        """The gradient steps are not monotone, so their result may be refused."""
        before = iterate.current.objective
        tol = iterate.tol
        target = 0.01 * tol**2 if iterate.problem.X.size < _SMALL else max(_ONE_NEWTON_STEP, 0.03 * tol)
        shared, users, movement = _gradient_steps(descent.levels, descent.reduced, target * before)
        reached = iterate.evaluate(descent.levels.point(shared, users))
        if reached.objective < before * (1 - PROGRESS):
            iterate.advance(reached)
            descent.shared = shared
            descent.is_cold = False
            descent.damping = _WARM_DAMPING
        # The gap is of first order in the last step, and the objective's error of second.
        iterate.mismatch = iterate.relative(movement)
        iterate.error = iterate.mismatch**0.5


def _gradient_steps(levels: ThreeLevels, reduced: Reduced, target: float) -> tuple[Array, Array, float]:
    """[θ, P], U and the last step's squared length, from zero until that meets `target` or a budget ends."""
    problem = levels.problem
    X, scales, order, starts, *_ = reduced.grouped.source
    n_rows, d = X.shape
    if levels.task_term.scales is not None or not is_ascending(frozen(order)):
        X = frozen(X[order] * scales)
    y = problem.targets[order]
    weights = problem.row_weights[order]
    offset = problem.predictor(np.zeros(n_rows))[order]
    rows = X, starts, y, weights * y, offset, np.empty(n_rows)
    # The first inverse step lengths come from the curvature at zero.
    curvature = np.square(problem.rows.column_norms * scales) / (4 * n_rows) + _TINY
    sizes = np.add.reduceat(weights, starts[:-1])
    sizes += _LIGHTEST_TASK * sizes.max()
    count = levels.n_attributes
    shared = np.zeros((d, 1 + count))
    users = np.zeros((len(sizes), _KEPT_ROWS, d))
    by_feature = (
        np.zeros((count, _KEPT_ROWS, d)),
        curvature * (sizes.sum() / count),
        levels.penalties,
        shared,
    )
    by_task = (
        users,
        sizes * curvature.sum(),
        levels.task_term.strength,
        levels.task_term.ridge,
        reduced.records,
    )
    steps = _GRADIENT_STEPS * (n_rows + reduced.n_slots) // n_rows
    steps += _INTERPRETER_WORK // (X.size + _STEP_OVERHEAD)
    arguments = rows, by_feature, by_task, np.empty((3, d + count)), target
    [movement] = spread(_accelerate, [(0, steps)], *arguments, long=X.size > _LONG)
    return shared, users[:, _CURRENT].copy(), movement


@lean_subroutine
def _look_ahead(own: Array, share: float) -> None:
    """Repeat a share of the last step."""
    for j in range(own.shape[1]):
        now = own[_CURRENT, j]
        own[_AHEAD, j] = now + share * (now - own[_PREVIOUS, j])
        own[_PREVIOUS, j] = now


@lean_subroutine
def _task_slopes(rows: Fields, t: int, weights: Array, out: Array) -> None:
    """Minus the gradient of one task's loss."""
    X, starts, y, signed_weights, offset, slopes = rows
    d = len(out)
    first = starts[t]
    size = starts[t + 1] - first
    dgemv(TRANSPOSED, d, size, 1.0, X[first], d, weights, 1, 0.0, slopes, 1)
    for k in range(size):
        i = np.uintp(first + k)
        slopes[k] = signed_weights[i] / (1.0 + math.exp(y[i] * (offset[i] + slopes[k])))
    dgemv(PLAIN, d, size, 1.0, X[first], d, slopes, 1, 0.0, out, 1)


@lean_kernel
def _accelerate(
    first: int, last: int, rows: Fields, by_feature: Fields, by_task: Fields, work: Array, target: float
) -> float:
    """Take these steps, or fewer if their squared length meets `target`. Returns the last one.

    Each task's inverse step length, or bound, comes from its own secant, and a factor of the features' from
    their joint one. `turn` is the step's product with the momentum.
    """
    attributes, feature_bounds, penalties, shared = by_feature
    users, user_bounds, strength, ridge, tasks = by_task
    count, _, d = attributes.shape
    point = work[0, :d]
    slopes = work[1, :d]
    values = work[2, :count]
    factor = float(d)
    sequence = 1.0  # Nesterov's
    share = 0.0
    for _ in range(first, last):
        curvature = movement = turn = 0.0
        for own in attributes:
            _look_ahead(own, share)
        for t, own in enumerate(users):
            common = attributes[tasks[t].attribute]
            _look_ahead(own, share)
            for j in range(d):
                point[j] = common[_AHEAD, j] + own[_AHEAD, j]
            _task_slopes(rows, t, point, slopes)
            add(common[_GATHERED], 1.0, slopes)
            inner = square = 0.0
            for j in range(d):
                change = own[_SLOPES, j] - slopes[j]
                inner += change * (point[j] - own[_EVALUATED, j])
                square += change * change
                own[_EVALUATED, j] = point[j]
                own[_SLOPES, j] = slopes[j]
            if inner > 0:
                curvature += inner
                user_bounds[t] = max(_DECAY * user_bounds[t], _USER_MARGIN * square / inner)
            bound = user_bounds[t]
            for j in range(d):
                point[j] = bound * own[_AHEAD, j] + slopes[j]
            kept = max(0.0, 1.0 - strength / math.sqrt(dot(point, point))) / (bound + 2.0 * ridge)
            for j in range(d):
                own[_CURRENT, j] = new = kept * point[j]
                change = own[_AHEAD, j] - new
                movement += bound * change * change
                turn += bound * change * (new - own[_PREVIOUS, j])
        square = 0.0
        for own in attributes:
            for j in range(d):
                change = own[_GATHERED, j] - own[_SLOPES, j]
                square += change * change / feature_bounds[j]
                own[_SLOPES, j] = own[_GATHERED, j]
                own[_GATHERED, j] = 0.0
        if curvature > 0:
            factor = max(_DECAY * factor, _SHARED_MARGIN * square / curvature)
        for j, row in enumerate(shared):
            bound = factor * feature_bounds[j]
            for a in range(count):
                values[a] = attributes[a, _AHEAD, j] + attributes[a, _SLOPES, j] / bound
            merged_prox(values, penalties[j], 1.0 / bound, row)
            for a in range(count):
                attributes[a, _CURRENT, j] = new = row[0] + row[a + 1]
                change = attributes[a, _AHEAD, j] - new
                movement += bound * change * change
                turn += bound * change * (new - attributes[a, _PREVIOUS, j])
        before = 1.0 if turn > 0 else sequence  # restart when the step opposes the momentum
        sequence = (1.0 + math.sqrt(1.0 + 4.0 * before * before)) / 2.0
        share = (before - 1.0) / sequence
        if not movement > target:
            break
    return movement
