"""Douglas–Rachford splitting between the penalties and a quadratic model of the loss.

The least-squares step takes the overlap of the terms exactly, and the penalties need only their proximal
operators. Each summand has its own step size, near the inverse of its penalty's curvature.
"""

import math

import numpy as np

from c2s_cvx._support.compiled import lean_kernel
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.solvers.fixed_point import FixedPointSolver
from c2s_cvx.convex.solvers.loop import RowIterate
from c2s_cvx.convex.solvers.newton.proximal_point import step_work
from c2s_cvx.convex.solvers.splitting.least_squares import least_squares_for
from c2s_cvx.penalties import Nuclear

# Step sizes as shares of the inverse of the penalty's curvature. That curvature is 0 along the weights
# themselves, so a small summand takes longer steps: more so in a coarse term, where finer ones take up the
# loss's curvature.
_STEP_SHARE = 0.5
_FLAT_SHARE = 1.5
_COARSE_SHARE = 8.0
_COLD_SHARE = 0.15  # a first guess at the weights credits every term with the whole fit
# Step sizes in units of the inverse of the loss's curvature.
_ZERO_STEP = 0.7  # of a summand at zero
_LEAST_STEP = 1.5  # of any other
_FREE_STEP = 1e9  # dependent columns cost as many digits
_LONGEST_STEPS = (1e40, 1e13, _FREE_STEP)  # each is tried if the factorisation fails with the one before

_RELAXATION = 1.6  # 1 is Douglas–Rachford; 2, Peaceman–Rachford, need not converge
_REVIEW_GROWTH = 3  # the step sizes are reconsidered after 3, 9, 27, … sweeps
# They are worth a new factorisation once their logarithms have changed by a mean square of 1, or by more in
# proportion where its order is past this one: it then costs as much as hundreds of sweeps.
_CHEAP_ORDER = 150
# Weights cross a flat valley between terms at a steady speed, in proportion to their step sizes.
_STEADY = 0.95  # of the steps' length at the last review
_SETTLING_SWEEPS = 50  # before these, a steady length is an accident
_VALLEY_BOOST = 30.0
# Of the loss's curvature, in the metric: a huge column's errors count, however small its weights.
_LOSS_SHARE = 1e-5
_INEXACT_LOSS_SHARE = 0.01
_MAX_TURNS = 64  # through crossed terms in one inexact step

# Up to this size, and this many operations in a step, Newton's method is the quicker from the start.
_TINY_ROWS = 300
_TINY_WORK = 3e5

_SPARE_VECTORS = 5  # singular vectors followed beyond those in use
_LOW_RANK = 0.35  # of a matrix's smaller side: past this share, a whole SVD is as quick


class Splitting(FixedPointSolver):
    """The state is q, from which the weights are gain · shrink(q)."""

    name = "splitting"
    scope = "any terms on a dense X, and a sparse X with few weights besides those of one term"
    period = 2  # half the cost, for hardly more sweeps

    def take(self, problem: SumOfTerms) -> bool:
        super().take(problem)
        if self.curvature is None:
            self.make_least_squares = least_squares_for(problem)
        return self.make_least_squares is not None

    def suits(self, problem: SumOfTerms) -> bool:
        return problem.n_rows > _TINY_ROWS or step_work(problem) > _TINY_WORK

    def build(self) -> None:
        assert self.make_least_squares is not None
        self.least_squares = self.make_least_squares(self.problem.rows, self.unknowns)
        self.longest_steps = list(_LONGEST_STEPS)
        self.drift = max(1.0, self.least_squares.order / _CHEAP_ORDER)
        sizes = self.unknowns.summand_sizes
        self.shares = _STEP_SHARE + _FLAT_SHARE / sizes
        for name, own in self.unknowns.slices.items():
            self.shares[own] += _COARSE_SHARE / np.maximum(sizes[own], self.unknowns.terms[name].shape[1])

    def load(self, curvature: Array) -> None:
        self.diagonal = self.least_squares.load(curvature)
        self.unit_steps = self.unknowns.curvature_steps(self.diagonal)
        self.steps: Array | None = None

    def restart(self, weights: Array, gradient: Array) -> None:
        unknowns = self.unknowns
        unknowns.terms = {
            name: term._replace(penalty=TrackedNuclear(term.strength))
            if type(term.penalty) is Nuclear
            else term
            for name, term in unknowns.terms.items()
        }
        estimate, subgradient = unknowns.proximal_step(weights, gradient, self.unit_steps)
        steps = self._suitable_steps(estimate if weights.any() else _COLD_SHARE * estimate, subgradient)
        if self.steps is not None and np.mean(np.square(np.log(steps / self.steps))) < self.drift:
            steps = self.steps
        self._set_steps(steps, weights, subgradient)
        self.sweeps = 0
        self.next_review = _REVIEW_GROWTH
        self.reviewed_length = math.inf

    def _suitable_steps(self, weights: Array, subgradient: Array) -> Array:
        unknowns = self.unknowns
        steps = self.shares * unknowns.penalty_steps(weights, subgradient)
        for name, term in unknowns.terms.items():
            if isinstance(term.penalty, TrackedNuclear):  # whose small singular values need short steps
                steps[unknowns.slices[name]] *= term.penalty.evenness
        steps = np.maximum(steps, np.where(steps > 0, _LEAST_STEP, _ZERO_STEP) * self.unit_steps)
        steps[unknowns.is_ridge] = 0.5 / unknowns.ridge[unknowns.is_ridge]
        return np.minimum(
            steps, np.where(steps < np.inf, self.longest_steps[0], _FREE_STEP) * self.unit_steps
        )

    def _set_steps(self, steps: Array, weights: Array, subgradient: Array) -> None:
        while steps is not self.steps:
            self.steps = None
            try:
                self.least_squares.factorise(steps)
                self.steps = steps
            except np.linalg.LinAlgError:  # dependent columns, and steps too long to make up for rounding
                if len(self.longest_steps) == 1:
                    raise
                del self.longest_steps[0]
                steps = np.minimum(steps, self.longest_steps[0] * self.unit_steps)
        self.gain = self.unknowns.gain(steps)
        share = _LOSS_SHARE if self.least_squares.is_exact else _INEXACT_LOSS_SHARE
        self.metric = np.sqrt(1.0 / steps + share * self.diagonal)
        # Where the penalty is 0 or a ridge, this relaxation puts the weights at the least-squares solution.
        is_smooth = self.unknowns.free | self.unknowns.is_ridge
        self.relaxation = np.where(is_smooth, 1.0 / self.gain, _RELAXATION / steps)
        self.q = weights / steps + subgradient

    def begin(self, origin: Array, iterate: RowIterate) -> Array:
        self.least_squares.expand_at(origin, iterate.slope, self.unknowns.vector(iterate.gradient))
        return self.q

    def sweep(self, state: Array) -> tuple[Array, Array]:
        self.sweeps += 1
        self.weights = self.unknowns.shrink(state)
        self.centre, self.q, step = np.empty((3, len(state)))
        _reflect(state, self.gain, self.steps, self.weights, self.centre)
        self.solved = self.least_squares.solve(self.centre, self.weights, self.sweep_cost)
        _relax(state, self.relaxation, self.metric, self.weights, self.solved, self.q, step)
        return self.q, step

    def review(self) -> Array | None:
        """Change the step sizes if they no longer suit the entries that still move."""
        if self.sweeps < self.next_review:
            return None
        assert self.steps is not None
        is_stuck = not self.least_squares.is_exact and self.length > self.reviewed_length / 2
        if is_stuck:  # only exact steps are sure to converge
            self.sweep_cost = min(2 * self.sweep_cost, _MAX_TURNS)
        is_drifting = self.length > _STEADY * self.reviewed_length and self.sweeps > _SETTLING_SWEEPS
        reach = _VALLEY_BOOST * self.weights if is_drifting and not is_stuck else self.weights
        self.next_review *= _REVIEW_GROWTH
        self.reviewed_length = self.length
        steps = self._suitable_steps(reach, (self.weights - self.centre) / self.steps)
        shares = np.square((self.solved - self.weights) * self.metric / self.length)
        if not is_stuck and shares @ np.square(np.log(steps / self.steps)) < self.drift:
            return None
        self._set_steps(steps, self.solved, (self.solved - self.centre) / self.steps)
        return self.q

    def result(self) -> tuple[Array, Array]:
        return self.weights, self.solved


class TrackedNuclear(Nuclear):
    """Follows the leading singular vectors by subspace iteration, from one call of `prox` to the next.

    Each result is approximate, but a fixed point is exact, and the certificate judges by the true norm.
    """

    basis: Array | None = None
    evenness = 1.0  # the last result's singular values: their geometric mean over their root mean square

    def prox(self, Z: Array, threshold: float) -> Array:
        basis = self.basis
        if basis is not None:
            basis = np.linalg.qr(Z @ (Z.T @ basis)).Q
            inner, values, right = np.linalg.svd(basis.T @ Z, full_matrices=False)
            left = basis @ inner
        if basis is None or values[-2] > threshold:  # too few spare vectors are left
            left, values, right = np.linalg.svd(Z, full_matrices=False)
        rank = np.count_nonzero(values > threshold)
        followed = rank + _SPARE_VECTORS
        self.basis = left[:, :followed] if followed <= _LOW_RANK * min(Z.shape) else None
        kept = values[:rank] - threshold
        self.evenness = np.exp(np.log(kept).mean()) * np.sqrt(rank / (kept @ kept)) if rank else 1.0
        return (left[:, :rank] * kept) @ right[:rank]


@lean_kernel
def _reflect(q: Array, gain: Array, steps: Array, weights: Array, centre: Array) -> None:
    """Turn shrink(q) into the weights, and fill in the centre of the least-squares step."""
    for i in range(len(q)):
        weights[i] *= gain[i]
        centre[i] = 2.0 * weights[i] - steps[i] * q[i]


@lean_kernel
def _relax(
    q: Array, relaxation: Array, metric: Array, weights: Array, solved: Array, following: Array, step: Array
) -> None:
    """Fill in the next q, and the step in the iteration's own metric."""
    for i in range(len(q)):
        change = solved[i] - weights[i]
        following[i] = q[i] + relaxation[i] * change
        step[i] = metric[i] * change
