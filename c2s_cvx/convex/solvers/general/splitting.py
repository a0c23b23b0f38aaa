"""Douglas–Rachford splitting between the penalties and a quadratic model of the loss.

The least-squares step takes the overlap of the terms exactly, and the penalties need only their proximal
operators. Each summand has its own step size, near the inverse of its penalty's curvature.
"""

import math

import numpy as np

from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.compiled import lean_kernel
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.solvers.general.least_squares import LeastSquares
from c2s_cvx.convex.solvers.newton.unknowns import Unknowns

# Shares of the inverse of the penalty's curvature. That curvature is 0 along the weights themselves, so a
# small summand takes longer steps: more so in a coarse term, where finer ones take up the loss's curvature.
_STEP_SHARE, _FLAT_SHARE, _COARSE_SHARE = 0.5, 1.5, 8.0
_ZERO_STEP, _LEAST_STEP = 0.7, 1.5  # of the inverse of the loss's curvature: at zero, and elsewhere
_COLD_SHARE = 0.15  # a first guess at the weights credits every term with the whole fit
# Step sizes in units of the inverse of the loss's curvature. Dependent columns cost as many digits.
_FREE_STEP, _SAFE_STEP, _MAX_STEP = 1e9, 1e13, 1e40
_RELAXATION = 1.6  # 1 is Douglas–Rachford; 2, Peaceman–Rachford, need not converge
_FIRST_REVIEW, _REVIEW_GROWTH = 3, 3  # the iterations at which the step sizes are reconsidered
_DRIFT = 1.0  # their root-mean-square change in logarithm that is worth a new factorisation
_MEMORY, _ANDERSON_RIDGE = 10, 1e-10
_PERIOD = 2  # iterations between extrapolations: half the cost, for hardly more iterations
_GUARD = 1.5  # an extrapolation that lengthens the step by more is undone
_MAX_SWEEPS = 64
_LOSS_SHARE = 0.01  # of the loss's curvature, in the metric of a crossed problem's steps


class Splitting:
    """The state is q, from which the weights are gain · shrink(q)."""

    name = "splitting"

    def __init__(self, rows: Rows, unknowns: Unknowns) -> None:
        self.least_squares = LeastSquares(rows, unknowns)
        self.anderson = Anderson(unknowns.size, unknowns.size, _MEMORY, _ANDERSON_RIDGE)
        self.iterations, self.sweeps, self.max_step = 0, 0, _MAX_STEP
        self.steps: Array | None = None
        self.fallback: Array | None = None  # the plain step, while an extrapolation is on trial

    def load(self, curvature: Array) -> None:
        """Weight the rows."""
        self.diagonal, self.steps = self.least_squares.load(curvature), None

    def restart(self, unknowns: Unknowns, weights: Array, gradient: Array) -> None:
        """Begin again at `weights`, perhaps at other strengths, with a guess at minus the gradient."""
        self.unknowns, self.unit_steps = unknowns, unknowns.curvature_steps(self.diagonal)
        sizes = unknowns.totals(np.ones(unknowns.size))
        self.shares = _STEP_SHARE + _FLAT_SHARE / sizes
        for name, term in unknowns.terms.items():
            own = unknowns.slices[name]
            self.shares[own] += _COARSE_SHARE / np.maximum(sizes[own], term.shape[1])
        estimate, subgradient = unknowns.proximal_step(weights, gradient, self.unit_steps)
        steps = self._suitable_steps(estimate if weights.any() else _COLD_SHARE * estimate, subgradient)
        if self.steps is not None and np.mean(np.square(np.log(steps / self.steps))) < _DRIFT**2:
            steps = self.steps
        self._set_steps(steps, weights, subgradient)
        self.review_after, self.next_review = _FIRST_REVIEW, self.iterations + _FIRST_REVIEW
        self.reviewed_length = math.inf

    def _suitable_steps(self, weights: Array, subgradient: Array) -> Array:
        unknowns = self.unknowns
        steps = self.shares * unknowns.penalty_steps(weights, subgradient)
        steps = np.maximum(steps, np.where(steps > 0, _LEAST_STEP, _ZERO_STEP) * self.unit_steps)
        steps[unknowns.is_ridge] = 0.5 / unknowns.ridge[unknowns.is_ridge]
        return np.where(
            steps < np.inf,
            np.minimum(steps, self.max_step * self.unit_steps),
            min(_FREE_STEP, self.max_step) * self.unit_steps,
        )

    def _set_steps(self, steps: Array, weights: Array, subgradient: Array) -> None:
        while steps is not self.steps:
            try:
                self.steps = None
                self.least_squares.factorise(steps)
                self.steps = steps
            except np.linalg.LinAlgError:  # dependent columns, and steps too long to make up for rounding
                if self.max_step <= _FREE_STEP:
                    raise
                self.max_step = _SAFE_STEP if self.max_step > _SAFE_STEP else _FREE_STEP
                steps = np.minimum(steps, self.max_step * self.unit_steps)
        self.steps, self.gain, self.metric = steps, self.unknowns.gain(steps), 1.0 / np.sqrt(steps)
        if not self.least_squares.is_exact:  # sweeps feel a huge column's errors, however small its weights
            self.metric = np.sqrt(1.0 / steps + _LOSS_SHARE * self.diagonal)
        # Where the penalty is 0 or a ridge, this relaxation puts the weights at the least-squares solution.
        exact = steps / self.gain
        self.relaxation = np.where(self.unknowns.free | self.unknowns.is_ridge, exact, _RELAXATION) / steps
        self.q, self.fallback, self.length = weights / steps + subgradient, None, math.inf
        self.anderson.forget()

    def run(self, origin: Array, slope: Array, reduction: float, limit: int) -> tuple[Array, Array]:
        """Iterate on the model at `origin` until the steps have shrunk by `reduction`, or for `limit` sweeps.

        Returns the weights, and those of the least-squares step, whose residual is a sharper dual point.
        """
        self.least_squares.expand_at(origin, slope)
        target, (centre, scaled) = None, np.empty((2, len(origin)))
        end = self.sweeps + limit
        while self.sweeps < end:
            self.iterations, self.sweeps = self.iterations + 1, self.sweeps + self.least_squares.sweeps
            weights, plain = self.unknowns.shrink(self.q), np.empty(len(origin))
            _reflect(self.q, self.gain, self.steps, weights, centre)
            solved = self.least_squares.solve(centre, weights)
            length = _relax(self.q, self.relaxation, self.metric, weights, solved, plain, scaled)
            if self.fallback is not None and not length <= _GUARD * self.length:
                self.q, self.fallback = self.fallback, None
                self.anderson.forget()
                continue
            if target is None:
                target = reduction * min(length, self.length)
            self.length = length
            if not (
                self.iterations >= self.next_review
                and length > target
                and self._review(weights, solved, centre)
            ):
                proposal = None if self.iterations % _PERIOD else self.anderson.propose(plain, scaled)
                self.q, self.fallback = (plain, None) if proposal is None else (proposal, plain)
            if not length > target:
                break
        return weights, solved

    def _review(self, weights: Array, solved: Array, centre: Array) -> bool:
        """Change the step sizes if they no longer suit the entries that still move. Says whether it did."""
        assert self.steps is not None
        least_squares = self.least_squares
        stuck = not least_squares.is_exact and self.length > 0.5 * self.reviewed_length
        if stuck:  # only an exact solve is sure to converge
            least_squares.sweeps = min(2 * least_squares.sweeps, _MAX_SWEEPS)
        self.review_after *= _REVIEW_GROWTH
        self.next_review, self.reviewed_length = self.iterations + self.review_after * 2 // 3, self.length
        steps = self._suitable_steps(weights, self.q - weights / self.steps)
        shares = np.square((solved - weights) * self.metric / self.length)
        if not stuck and shares @ np.square(np.log(steps / self.steps)) < _DRIFT**2:
            return False
        self._set_steps(steps, solved, (solved - centre) / self.steps)
        return True


@lean_kernel
def _reflect(q: Array, gain: Array, steps: Array, weights: Array, centre: Array) -> None:
    """Turn shrink(q) into the weights, and fill in the centre of the least-squares step."""
    for i in range(len(q)):
        weights[i] *= gain[i]
        centre[i] = 2.0 * weights[i] - steps[i] * q[i]


@lean_kernel
def _relax(
    q: Array, relaxation: Array, metric: Array, weights: Array, solved: Array, following: Array, step: Array
) -> float:
    """Fill in the next q and the step in the iteration's own metric. Returns that step's length."""
    square = 0.0
    for i in range(len(q)):
        change = solved[i] - weights[i]
        following[i], step[i] = q[i] + relaxation[i] * change, metric[i] * change
        square += step[i] * step[i]
    return math.sqrt(square)
