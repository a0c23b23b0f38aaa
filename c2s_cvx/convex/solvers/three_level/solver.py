"""The three-level model as an inner solver: each model is a weighted least-squares problem.

Under the logistic loss, accelerated proximal gradient steps come first, at one pass over the rows each. They
bring the rows' curvatures near their final values before the first Newton step, and finish small problems.
"""

import math

import numpy as np

from c2s_cvx._support.compiled import PLAIN, TRANSPOSED, WHOLE, Fields, fortran, lean_kernel, lean_subroutine
from c2s_cvx._support.sums import add, dot, is_ascending
from c2s_cvx._support.validation import Array, frozen
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.solvers.loop import PROGRESS, InnerSolver, RowIterate
from c2s_cvx.convex.solvers.three_level.descent import Descent
from c2s_cvx.convex.solvers.three_level.feature_kernels import merged_prox
from c2s_cvx.convex.solvers.three_level.reduced import Reduced
from c2s_cvx.convex.solvers.three_level.shape import three_levels
from c2s_cvx.convex.solvers.unknowns import is_dense
from c2s_cvx.losses import Logistic

dgemv = fortran("blas", "dgemv")
dlaset = fortran("lapack", "dlaset")

MODEL_STEPS = 50  # of the descent on one model; it needs about five
_WARM_DAMPING = 1e-3  # of the Hessian: the gradient steps end where the true one serves
_ROUGHEST = 1e-4  # a model costs as much to set up as several steps, so it is worth at least this accuracy

_GRADIENT_STEPS = 30  # they cost about as much as compressing the rows twice, or rotating as many twice
# On a small problem the interpreter's share of a Newton step pays for hundreds of steps more. These three are
# in entries of X.
_SMALL = 5_000
_INTERPRETER_WORK = 750_000
_STEP_OVERHEAD = 2_000
_CALL_WORK = 100_000_000  # entries of X in one kernel call, which Ctrl-C has to wait for
_ONE_NEWTON_STEP = 1e-7  # the squared step, relative to the objective, from which one Newton step will do
# A step's inverse length, relative to the curvature along the last one, and the fastest that it may fall.
_USER_MARGIN = 3.0
_SHARED_MARGIN = 1.5
_DECAY = 0.7
_LIGHTEST_TASK = 1e-3  # of the heaviest one's weight, so that no first step is wild
_TINY = 1e-200
# What the gradient steps keep of a task's u, or of a feature's θ + p. The last slopes were taken at the
# weights `_EVALUATED`, which for a task are the whole θ + p + u.
_PREVIOUS, _CURRENT, _AHEAD, _SLOPES, _EVALUATED = range(5)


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
        """Take the gradient steps. They are not monotone, so their result may be refused."""
        levels = descent.levels
        problem = iterate.problem
        X, scales, order, starts, *_ = descent.reduced.grouped.source
        if levels.task_term.scales is not None or not is_ascending(frozen(order)):
            X = frozen(X[order] * scales)
        y = problem.targets[order]
        weights = problem.row_weights[order]
        offset = problem.predictor(np.zeros(len(X)))[order]
        rows = X, starts, np.array(levels.task_attribute), y, weights * y, offset, np.empty(len(X))
        # The first inverse step lengths come from the curvature at zero.
        curvature = np.square(problem.rows.column_norms * scales) / (4 * len(X)) + _TINY
        sizes = np.add.reduceat(weights, starts[:-1])
        sizes += _LIGHTEST_TASK * sizes.max()
        inverse_steps = curvature * (sizes.sum() / levels.n_attributes), sizes * curvature.sum()
        shared = descent.shared.copy()
        features = np.zeros((len(scales), _SLOPES + 1, levels.n_attributes))
        users = np.zeros((len(sizes), _EVALUATED + 1, len(scales)))
        if iterate.start:
            features[:, _CURRENT] = shared[:, :1] + shared[:, 1:]
            users[:, _CURRENT] = levels.users(iterate.start)
        state = shared, features, users, np.empty((levels.n_attributes + 3, len(scales)))
        penalties = levels.penalties, levels.task_term.strength, descent.ridge
        momentum = float(len(scales)), 1.0, 0.0
        before = iterate.current.objective
        tol = iterate.tol
        target = before * (0.01 * tol**2 if X.size < _SMALL else max(_ONE_NEWTON_STEP, 0.03 * tol))
        budget = _GRADIENT_STEPS * (len(X) + descent.reduced.n_slots) // len(X)
        budget += _INTERPRETER_WORK // (X.size + _STEP_OVERHEAD)
        movement = math.inf
        while budget > 0 and movement > target:
            steps = min(budget, 1 + _CALL_WORK // X.size)
            movement, momentum = _accelerate(rows, penalties, state, inverse_steps, momentum, steps, target)
            budget -= steps
        reached = iterate.evaluate(levels.point(shared, users[:, _CURRENT].copy()))
        if reached.objective < before * (1 - PROGRESS):
            iterate.advance(reached)
            descent.shared = shared
            descent.is_cold = False
            descent.damping = _WARM_DAMPING
        # The gap is of first order in the last step, and the objective's error of second.
        iterate.mismatch = iterate.relative(movement)
        iterate.error = iterate.mismatch**0.5


@lean_subroutine
def _look_ahead(own: Array, share: float) -> None:
    """Repeat a share of the last step."""
    for j in range(own.shape[1]):
        now = own[_CURRENT, j]
        own[_AHEAD, j] = now + share * (now - own[_PREVIOUS, j])
        own[_PREVIOUS, j] = now


@lean_subroutine
def _measure(own: Array, step: float, movement: float, turn: float) -> tuple[float, float]:
    """Add the step's squared length to `movement`, and its product with the momentum to `turn`."""
    square = inner = 0.0
    for j in range(own.shape[1]):
        change = own[_AHEAD, j] - own[_CURRENT, j]
        square += change * change
        inner += change * (own[_CURRENT, j] - own[_PREVIOUS, j])
    return movement + square / step, turn + inner / step


@lean_subroutine
def _task_slopes(rows: Fields, t: int, weights: Array, out: Array) -> None:
    """Minus the gradient of one task's loss."""
    X, starts, _, y, signed_weights, offset, slopes = rows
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
    rows: Fields,
    penalties: Fields,
    state: Fields,
    inverse_steps: Fields,
    momentum: tuple[float, float, float],
    steps: int,
    target: float,
) -> tuple[float, tuple[float, float, float]]:
    """Take `steps`, or fewer if their squared length meets `target`. Returns the last one and `momentum`.

    That holds the factor of the features' inverse step lengths, Nesterov's sequence, and the share of the
    last step that the next one repeats. Each task has a length from its own secant, and the features from
    their joint one.
    """
    attribute = rows[2]
    feature_penalties, strength, ridge = penalties
    shared, features, users, totals = state
    feature_bounds, user_bounds = inverse_steps
    factor, sequence, share = momentum
    d, _, count = features.shape
    point = totals[-1]
    slopes = totals[-2]
    common = totals[-3]
    for _ in range(steps):
        curvature = movement = turn = 0.0
        for own in features:
            _look_ahead(own, share)
        dlaset(WHOLE, d, count, 0.0, 0.0, totals, d)
        for t, a in enumerate(attribute):
            own = users[t]
            _look_ahead(own, share)
            if not t or a != attribute[t - 1]:
                for j in range(d):
                    common[j] = features[j, _AHEAD, a]
            for j in range(d):
                point[j] = common[j] + own[_AHEAD, j]
            _task_slopes(rows, t, point, slopes)
            add(totals[a], 1.0, slopes)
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
            step = 1.0 / user_bounds[t]
            for j in range(d):
                point[j] = own[_AHEAD, j] + step * slopes[j]
            kept = max(0.0, 1.0 - step * strength / math.sqrt(dot(point, point))) / (1.0 + 2.0 * step * ridge)
            for j in range(d):
                own[_CURRENT, j] = kept * point[j]
            movement, turn = _measure(own, step, movement, turn)
        square = 0.0
        for j, a in np.ndindex(d, count):
            square += (totals[a, j] - features[j, _SLOPES, a]) ** 2 / feature_bounds[j]
            features[j, _SLOPES, a] = totals[a, j]
        if curvature > 0:
            factor = max(_DECAY * factor, _SHARED_MARGIN * square / curvature)
        for j in range(d):
            own = features[j]
            step = 1.0 / (factor * feature_bounds[j])
            values = own[_CURRENT]
            for a in range(count):
                values[a] = own[_AHEAD, a] + step * own[_SLOPES, a]
            merged_prox(values, feature_penalties[j], step, shared[j])
            for a in range(count):
                values[a] = shared[j, 0] + shared[j, a + 1]
            movement, turn = _measure(own, step, movement, turn)
        before = 1.0 if turn > 0 else sequence  # restart when the step opposes the momentum
        sequence = (1.0 + math.sqrt(1.0 + 4.0 * before * before)) / 2.0
        share = (before - 1.0) / sequence
        if not movement > target:
            break
    return movement, (factor, sequence, share)
