"""The proximal point method, with semismooth Newton steps on the dual of each subproblem.

Each iteration minimises the quadratic model of the loss, plus the penalties, plus ½‖w − x‖²/σ around the
current point x. The step sizes σ grow fast, so few iterations are needed, whatever the conditioning.

With A the design, whitened by the rows' curvature, the dual has one variable per row: the residual r. The
weights are w(r) = gain · shrink(x/σ + Aᵀr), and r is optimal when it is the model's residual at w(r). That
equation is the gradient of a strongly convex function, so Newton's method with a line search converges.
The weights have exact zeros, and r stays sharp where penalties are too weak for their own residual to be.
"""

import math

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.solvers.loop import PROGRESS, SHARPER, InnerSolver, RowIterate
from c2s_cvx.convex.solvers.newton.jacobian import Jacobian, is_opaque
from c2s_cvx.convex.solvers.newton.system import NewtonSystem, design_matrix
from c2s_cvx.convex.solvers.unknowns import Unknowns

# The scale of σ, in units of each summand's natural step size. `shrink` cancels as many digits as it has, and
# a Jacobian by differences needs half of them. Nothing cancels in a free entry.
_GROWTH = 30.0
_MAX_SCALE = 1e7
_MAX_OPAQUE_SCALE = 1e5
_MAX_FREE_SCALE = 1e22
_FREE_HEAD_START = 1e4

_SETTLED = 1e-3  # of the objective: after a larger decrease a certificate would be wasted
_MAX_STEPS = 30  # on one subproblem; one that needs more was too long a step
_MAX_IDLE_STEPS = 10 * _MAX_STEPS  # since the gap last fell: each costs a factorisation
_INEXACTNESS = 0.05  # the subproblem's gap, relative to its proximal term
_SUBPROBLEM_SHARE = 1e-4  # of the tolerance: no subproblem is solved more accurately
_FLAT = 0.3  # a line search ends when the slope has fallen to this share
_MAX_TRIALS = 40

_MAX_WORK = 1e10  # operations in one factorisation: a few seconds
_MAX_ENTRIES = 30_000_000  # of the design: about a gigabyte with its factor
_CALL_WORK = 300_000  # what one call of a proximal operator is worth


def step_work(problem: SumOfTerms) -> float:
    """About how many operations one Newton step takes, or infinity if that is too many."""
    terms = problem.kept_terms.values()
    if not terms:
        return 0.0
    finest = max(terms, key=lambda term: term.size).grouping
    # Nested groups are eliminated one by one; whatever joins them fills in.
    opaque = sum(term.size for term in terms if is_opaque(term))
    crossed = sum(term.size for term in terms if finest.parents(term.grouping) is None)
    features = sum(term.shape[0] for term in terms)
    joined = min(problem.n_rows, features + crossed + opaque)
    block = min(features, problem.n_rows / finest.count)
    entries = (
        sum(rows.stored.size * rows.repeats for rows in problem.design.term_rows.values())
        + problem.n_rows * opaque
    )
    work = entries * (block + opaque) + joined**3 / 3 + opaque * (_CALL_WORK + 3 * opaque**2)
    return work if work <= _MAX_WORK and entries <= _MAX_ENTRIES else np.inf


class Newton(InnerSolver):
    """Each iteration is one subproblem."""

    name = "newton"
    scope = f"any terms for which one step needs at most {_MAX_WORK:g} operations"

    def take(self, problem: SumOfTerms) -> bool:
        self.is_fresh = True
        return step_work(problem) < np.inf

    def improve(self, iterate: RowIterate) -> bool:
        problem = iterate.problem
        if self.is_fresh:
            self.unknowns = Unknowns(problem.terms)
            self.jacobian = Jacobian(self.unknowns)
            self.design = design_matrix(problem.design.term_rows, self.unknowns)
            self.system = NewtonSystem()
            self.scale = self.last_scale = _GROWTH
            self.is_settled = False
            self.least_gap = math.inf
            self.idle_steps = 0
        elif iterate.proof:
            has_gained = iterate.history[-1] < iterate.history[-2] * (1 - PROGRESS)
            if iterate.proof.gap > 2 * self.least_gap and not has_gained:  # long steps amplify rounding
                self.scale = max(self.last_scale / _GROWTH, 1.0)
            if iterate.proof.gap < SHARPER * self.least_gap:
                self.idle_steps = 0
            if self.idle_steps >= _MAX_IDLE_STEPS:
                raise np.linalg.LinAlgError("rounding has stopped Newton's method")
            self.least_gap = min(self.least_gap, iterate.proof.gap)
        if self.is_fresh or not problem.loss_function.quadratic:
            self._load(iterate.curvature())
        self.is_fresh = False
        before = iterate.current.objective
        guess = iterate.slope if iterate.dual is None else iterate.dual
        origin = self.unknowns.vector(iterate.point)
        accuracy = _SUBPROBLEM_SHARE * iterate.tol * before
        weights, dual, count = self._solve_subproblem(origin, iterate.slope, guess, accuracy)
        length = iterate.follow(self.unknowns.point(weights), self.curvature, dual)
        self.idle_steps += count
        self.last_scale = self.scale
        if count == _MAX_STEPS or not length:
            self.scale = max(self.scale / _GROWTH, 1.0)
        elif count <= _MAX_STEPS / 3:
            self.scale = min(
                self.scale * _GROWTH, _MAX_FREE_SCALE if self.unknowns.free.any() else _MAX_SCALE
            )
        is_near = before - iterate.current.objective <= _SETTLED * before
        self.is_settled = is_near and length == 1 and count < _MAX_STEPS
        iterate.error = 0.0 if is_near else 1.0
        return True

    def _load(self, curvature: Array) -> None:
        self.curvature = curvature
        self.sqrt_curvature = np.sqrt(curvature)
        matrix = self.design * self.sqrt_curvature[:, None]
        self.matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
        self.diagonal = (self.matrix * self.matrix).sum(axis=0)
        self.unit_steps = self.unknowns.curvature_steps(self.diagonal)

    def _first_state(self, origin: Array, dual: Array) -> tuple[Array, Array]:
        """The step sizes, and the q to begin with, from a guess at the dual point."""
        weights, subgradient = self.unknowns.proximal_step(origin, dual @ self.design, self.unit_steps)
        natural = np.maximum(self.unknowns.penalty_steps(weights, subgradient), self.unit_steps)
        scales = np.minimum(self.scale, np.where(self.jacobian.is_opaque, _MAX_OPAQUE_SCALE, _MAX_SCALE))
        steps = np.where(natural < np.inf, scales * natural, _FREE_HEAD_START * self.scale * self.unit_steps)
        return steps, weights / steps + subgradient

    def _solve_subproblem(
        self, origin: Array, slope: Array, guess: Array, accuracy: float
    ) -> tuple[Array, Array, int]:
        """The weights, the dual point and the number of steps, which is `_MAX_STEPS` on failure."""
        matrix = self.matrix
        steps, q = self._first_state(origin, guess)
        gain = self.unknowns.gain(steps)
        whitening = 1.0 / np.where(self.sqrt_curvature, self.sqrt_curvature, np.inf)
        target = slope * whitening
        # Rounding errors are relative to the first step, so a settled dual point is worth starting from.
        residual = guess * whitening * self.is_settled
        shrunk = self.unknowns.shrink(q)
        offset = origin / steps + residual @ matrix - q
        for count in range(_MAX_STEPS + 1):
            move = gain * shrunk - origin
            error = target - residual - matrix @ move
            rounding = np.square(4 * EPSILON * gain * q * (shrunk != 0)) @ self.diagonal
            enough = max(_INEXACTNESS * (move @ (move / steps)), accuracy, rounding)
            if count == _MAX_STEPS or (count and 0.5 * (error @ error) <= enough):
                break
            factor = self.jacobian.factor(q, shrunk, gain)
            try:
                direction, reduced = self.system.solve(matrix, factor, error, factor.transposed_times(offset))
            except np.linalg.LinAlgError:
                count = _MAX_STEPS
                break
            change = offset + direction @ matrix
            # Where σ is huge it would amplify the rounding in Aᵀ·direction; `reduced` has those entries too.
            alone = slice(factor.diagonal)
            change[factor.rows[alone]] = reduced[alone] / factor.values[alone]
            # The first step makes q and the residual agree, and must be taken in full.
            descent = float(direction @ error) if count else 0.0
            length, shrunk = self._search(q, shrunk, change, gain, -descent, float(direction @ direction))
            q = q + length * change
            residual = residual + length * direction
            offset.fill(0.0)
        return gain * shrunk, residual * self.sqrt_curvature, count

    def _search(
        self, q: Array, shrunk: Array, change: Array, gain: Array, first_slope: float, curvature: float
    ) -> tuple[float, Array]:
        """A length, at most 1, at which the dual is nearly flat along the step, and `shrink` there.

        `curvature` is that of the dual's quadratic part. Slopes are compared, not values, which rounding
        would hide.
        """
        low = high_slope = 0.0
        high = length = 1.0
        low_slope = first_slope
        for trial in range(_MAX_TRIALS):
            reached = self.unknowns.shrink(q + length * change)
            slope = first_slope + length * curvature + float((reached - shrunk) @ (gain * change))
            is_flat = abs(slope) <= -_FLAT * first_slope or (length == 1 and not slope > 0)
            if is_flat or not first_slope < 0 or trial == _MAX_TRIALS - 1:
                break
            guess = math.nan
            if slope > 0:  # the slope is close to piecewise linear, so follow its latest piece down to zero
                if high_slope > slope:
                    guess = length - slope * (high - length) / (high_slope - slope)
                high, high_slope = length, slope
            else:
                low, low_slope = length, slope
            if not low < guess < high:
                guess = low - low_slope * (high - low) / (high_slope - low_slope)
                if trial:  # the secant creeps up from below, so bisect beyond it
                    guess = math.sqrt(guess * high)
            length = guess
        return length, reached
