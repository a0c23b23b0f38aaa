"""One step of the proximal point method, by semismooth Newton steps on its dual.

With A the design, whitened by the rows' curvature, the dual has one variable per row: the residual r. The
weights are w(r) = gain · shrink(x/σ + Aᵀr), and r is optimal when it is the model's residual at w(r). That
equation is the gradient of a strongly convex function, so Newton's method with a line search always
converges.
"""

import math
from collections.abc import Mapping

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.solvers.newton.jacobian import Jacobian
from c2s_cvx.convex.solvers.newton.system import NewtonSystem, design_matrix
from c2s_cvx.convex.solvers.newton.unknowns import Unknowns

MAX_STEPS = 30
_INEXACTNESS = 0.05  # the subproblem's gap, relative to its proximal term
# `shrink` cancels as many digits as the boldness has, and a Jacobian by differences needs half of them.
_MAX_BOLDNESS, _MAX_OPAQUE_BOLDNESS = 1e7, 1e5
_FREE_HEAD_START, _MAX_FREE_BOLDNESS = 1e4, 1e26  # nothing cancels in a free entry
_FLAT = 0.3  # a line search ends when the slope has fallen to this share
_MAX_TRIALS = 40


class Subproblem:
    """`load` takes the curvature, `centre` the point and the step sizes; then `solve` may be called."""

    def __init__(self, rows: Mapping[str, Rows], unknowns: Unknowns) -> None:
        self.unknowns, self.jacobian, self.design = (
            unknowns,
            Jacobian(unknowns),
            design_matrix(rows, unknowns),
        )
        self.system = NewtonSystem()
        self.max_boldness = np.where(self.jacobian.is_opaque, _MAX_OPAQUE_BOLDNESS, _MAX_BOLDNESS)

    def useful(self, boldness: float) -> float:
        """The least boldness that gives the same step sizes as this one."""
        return min(
            boldness, _MAX_FREE_BOLDNESS / _FREE_HEAD_START if self.unknowns.free.any() else _MAX_BOLDNESS
        )

    def load(self, curvature: Array) -> None:
        """Weight the rows."""
        self.sqrt_curvature = np.sqrt(curvature)
        self.whitening = 1.0 / np.where(curvature > 0, self.sqrt_curvature, np.inf)
        matrix = self.design * self.sqrt_curvature[:, None]
        self.matrix = matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()
        self.diagonal = (self.matrix * self.matrix).sum(axis=0)
        self.unit_steps = self.unknowns.curvature_steps(self.diagonal)

    def centre(self, origin: Array, dual: Array, boldness: float) -> None:
        """Choose the step sizes, and the q to begin with, from a guess at the dual point."""
        weights, subgradient = self.unknowns.proximal_step(origin, dual @ self.design, self.unit_steps)
        natural = np.maximum(self.unknowns.penalty_steps(weights, subgradient), self.unit_steps)
        self.steps = np.where(
            natural < np.inf,
            np.minimum(boldness, self.max_boldness) * natural,
            _FREE_HEAD_START * boldness * self.unit_steps,
        )
        self.origin, self.dual, self.q = origin, dual, weights / self.steps + subgradient

    def solve(self, slope: Array, settled: bool, accuracy: float) -> tuple[Array, Array, int]:
        """The weights, the dual point and the number of steps, which is `MAX_STEPS` on failure.

        Rounding errors are relative to the first step, so a `settled` dual point is worth starting from.
        """
        matrix, q, gain = self.matrix, self.q, self.unknowns.gain(self.steps)
        target, residual = slope * self.whitening, self.dual * self.whitening * settled
        shrunk, offset = self.unknowns.shrink(q), self.origin / self.steps + residual @ matrix - q
        for taken in range(MAX_STEPS + 1):
            move = gain * shrunk - self.origin
            error = target - residual - matrix @ move
            rounding = np.square(4 * EPSILON * gain * q * (shrunk != 0)) @ self.diagonal
            enough = max(_INEXACTNESS * (move @ (move / self.steps)), accuracy, rounding)
            if taken == MAX_STEPS or (taken and 0.5 * (error @ error) <= enough):
                break
            factor = self.jacobian.factor(q, shrunk, gain)
            prior = factor.transposed_times(offset)
            try:
                direction, reduced = self.system.solve(matrix, factor, error, prior)
            except np.linalg.LinAlgError:
                taken = MAX_STEPS
                break
            # Where σ is huge it would amplify the rounding in Aᵀ·direction; `reduced` has those entries too.
            change, diagonal = offset + direction @ matrix, factor.diagonal
            change[factor.rows[:diagonal]] = reduced[:diagonal] / factor.values[:diagonal]
            # The first step makes q and the residual agree, and must be taken in full.
            descent = float(direction @ error) if taken else 0.0
            length, shrunk = self._search(q, shrunk, change, gain, (-descent, float(direction @ direction)))
            q, residual, offset = q + length * change, residual + length * direction, 0.0 * offset
        return gain * shrunk, residual * self.sqrt_curvature, taken

    def _search(
        self, q: Array, shrunk: Array, change: Array, gain: Array, quadratic: tuple[float, float]
    ) -> tuple[float, Array]:
        """A length, at most 1, at which the dual is nearly flat along the step, and `shrink` there.

        `quadratic` is the first slope, and the curvature of the dual's quadratic part. Slopes are compared,
        not values, which rounding would hide.
        """
        (first, bend), weighted = quadratic, gain * change
        low, low_slope, high, high_slope, length = 0.0, first, 1.0, 0.0, 1.0
        for trial in range(_MAX_TRIALS):
            reached = self.unknowns.shrink(q + length * change)
            slope = first + length * bend + float((reached - shrunk) @ weighted)
            flat = abs(slope) <= -_FLAT * first or (length == 1 and not slope > 0)
            if flat or not first < 0 or trial == _MAX_TRIALS - 1:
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
