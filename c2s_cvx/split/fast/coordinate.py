"""The squared loss through Gram matrices: H in closed form, and coordinate descent on W.

The Gram matrices are held as (features, designs, features), with one design for each task or one for all.
A point's state is (topics, 1 + designs, features): each column w of W, then G w for each Gram matrix G.
It is linear in W, so states can be mixed, and carrying it makes a sweep the only pass over the matrices.
"""

import math
from functools import reduce
from operator import iadd

import numpy as np

from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.compiled import kernel, lean_subroutine, subroutine
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.split.fast.descent import Model, ReducedDescent, ReducedPoint, weigh_blocks
from c2s_cvx.split.newton import Expansion
from c2s_cvx.split.problem import SplitProblem

_FLOPS_PER_CALL = 10**10  # BLAS cannot be interrupted, so long products go in pieces
_MEMORY, _CONVEX_MEMORY = 6, 10  # of Anderson's method: a convex subproblem gains by a longer one
_ANDERSON_RIDGE = 1e-8  # it bounds the weights, which amplify the rounding errors in a state
_REFRESH = 200  # sweeps after which the state is recomputed, since extrapolation gathers rounding error
_COLLAPSE = 0.05  # of a topic's squared length: what is left of its G w would be mostly rounding error
_LEAST_PIVOT = 1e-15  # of a diagonal entry: a smaller η is lost in rounding
# Memory traffic, not arithmetic, is what G w costs. So changes to W wait in a queue, and four rows of the
# matrices at a time go into two topics. `waiting` is (topics, slots), and `sources` has each slot's feature.
_QUEUE = 4


class TaskGrams:
    """The squared loss as its value at 0 + Σ_t (θ_tᵀ G_t θ_t − 2·linear[t]·θ_t)."""

    def __init__(self, problem: SplitProblem) -> None:
        rows = problem.rows
        width = problem.n_features
        self.linear = rows.target_correlations / problem.n_views
        self.matrices = np.empty((width, len(rows.distinct_designs), width))
        self.by_task = self.matrices.swapaxes(0, 1)
        height = max(_FLOPS_PER_CALL // width**2, 16)
        tasks = zip(self.by_task, rows.distinct_designs, rows.split(rows.row_weights), strict=False)
        for G, X, weights in tasks:
            if rows.weights is not None:
                X = X * np.sqrt(weights[:, None])
            pieces = (X[start : start + height] for start in range(0, len(X), height))
            np.multiply(reduce(iadd, (piece.T @ piece for piece in pieces)), problem.n_views**-2, out=G)
        self.diagonals = np.einsum("jdj->jd", self.matrices).copy()
        self.metric = np.sqrt(self.diagonals.mean(axis=1))  # the typical length of each column
        # A fixed shuffle: neighbouring features are often alike, which slows sweeps in plain order.
        self.order = np.random.default_rng(0).permutation(width).astype(np.uintp)

    def couplings(self, H: Array) -> Array:
        """Σ h hᵀ over each design's tasks, as (topics, topics, designs)."""
        return H[:, None] * H if len(self.by_task) > 1 else (H @ H.T)[:, :, None]

    def times(self, per_task: Array, per_design: Array) -> Array:
        """Each task's row times its design's matrix."""
        grouped = per_task.reshape(len(per_design), -1, per_task.shape[1])
        return (grouped @ per_design).reshape(self.linear.shape)


class GramExpansion(Expansion):
    """The expansion of the squared loss, which is exact."""

    def __init__(self, grams: TaskGrams, point: ReducedPoint) -> None:
        self.grams = grams
        self.W = point.W
        self.H = point.H
        self.diagonals = grams.diagonals.T
        self.products = point.state[:, 1:].swapaxes(0, 1)
        self.residuals = grams.linear - grams.times(point.H.T, self.products)

    def hessian(self, topics: Indices, features: Indices) -> Array:
        couplings = self.grams.couplings(self.H)
        places = topics * len(self.W) + features
        entries = zip(topics, features, strict=True)
        return np.array([couplings[k].dot(self.grams.matrices[j]).take(places) for k, j in entries])

    def curvatures(self, features: slice, directions: Array) -> Array:
        return (self.grams.by_task[:, features, features] @ directions * directions).sum(axis=1)


class CoordinateDescent(ReducedDescent):
    """Sweeps of coordinate descent with Anderson extrapolation, or momentum where that fails."""

    patience = 16  # extrapolation makes the gaps rise and fall

    def __init__(
        self, grams: TaskGrams, problem: SplitProblem, W: Array, H: Array, B: Array | None = None
    ) -> None:
        self.grams = grams
        self.shape = len(H), 1 + len(grams.by_task), len(W)
        memory = _MEMORY if B is None else _CONVEX_MEMORY
        self.anderson = Anderson(math.prod(self.shape), W.size, memory, _ANDERSON_RIDGE)
        super().__init__(problem, W, H, B)

    def at(self, W: Array, H: Array) -> ReducedPoint:
        return self._evaluate(np.zeros(self.shape), H, W.T.copy())

    def _evaluate(self, state: Array, H: Array, changes: Array | None = None) -> ReducedPoint:
        """It adds any changes in Wᵀ to the state, and balances it, in place."""
        grams = self.grams
        if changes is not None:
            _add_to_state(grams.matrices, state, changes)
        H = H.copy()
        weights = self.weights.copy()
        fall, cost, magnitude = _assess(state, grams.linear, grams.metric, self.model, H, weights)
        # Charging the rounding error keeps a wild point, whose loss is all cancellation, from looking low.
        rounding = 4 * EPSILON * magnitude
        loss = self.problem.null_objective - fall + rounding
        noise = 20 * EPSILON * self.problem.null_objective + rounding
        value = loss + cost + (self.B is None) * self.penalty.r / 2 * cost  # once balanced, that is η‖H‖²
        return ReducedPoint(
            state[:, 0].T, H, weights.T, value=value, loss=loss, cost=cost, noise=noise, state=state
        )

    def jump(self, point: ReducedPoint) -> None:
        self.point = point
        self.previous: Array | None = None  # where the last sweep ended
        self.anderson.forget()

    def expansion(self) -> GramExpansion:
        return GramExpansion(self.grams, self.point)

    def sweep(self) -> ReducedPoint:
        """It works on the tangent of the concave block costs, which is the A subproblem at the best B."""
        grams, point = self.grams, self.point
        state = point.state.copy()
        decrease, has_collapsed = _sweep(
            grams.matrices,
            grams.diagonals,
            point.H @ grams.linear,
            grams.couplings(point.H),
            point.weights.T,
            self.penalty.view_of,
            grams.order,
            self.penalty.p,
            point.state,
            state,
        )
        new = state[:, 0]
        if (self.sweeps + 1) % _REFRESH == 0 or has_collapsed:
            self.jump(self.at(new.T, point.H))
            return self.point
        previous, self.previous = self.previous, state
        bar = point.value - decrease + point.noise
        proposal = self.anderson.propose(state, (new - point.W.T) * grams.metric)
        trial = None if proposal is None else self._accepted(proposal, new, bar)
        if trial is None and self.B is None and previous is not None:
            # Anderson's method is drawn to saddles; momentum carries the point away from them.
            trial = self._accepted(2 * state - previous, new, bar)
        return trial or self._evaluate(state, point.H)

    def _accepted(self, proposal: Array, swept: Array, bar: float) -> ReducedPoint | None:
        """The proposed state, for p = 1 held to the sweep's zeros and signs, if it is under the bar."""
        columns = proposal[:, 0]
        changes = -columns * (columns * swept <= 0) if self.penalty.p == 1 else None
        trial = self._evaluate(proposal, self.point.H, changes)
        return trial if trial.value <= bar else None

    def nanoseconds(self, entries: int) -> tuple[float, float]:
        # As measured: a fixed overhead, and then the arithmetic.
        sweep = 1.5e5 + 0.25 * entries * self.grams.diagonals.size
        return sweep, 5e5 + entries**2 * (15 + self.problem.n_tasks) + entries**3 / 60


@lean_subroutine
def _flush(grams: Array, state: Array, waiting: Array, sources: Indices) -> None:
    """Add the waiting changes to G w, and zero them. `grams` and `state` are flat after their first axis."""
    first, second, third, fourth = grams[sources[0]], grams[sources[1]], grams[sources[2]], grams[sources[3]]
    for k in range(0, len(state), 2):
        if not waiting[k : k + 2].any():
            continue
        a, b, c, d = waiting[k]
        one = state[k, len(grams) :]
        if k + 1 < len(state):
            e, f, g, h = waiting[k + 1]
            other = state[k + 1, len(grams) :]
            for i in range(len(one)):
                w, x, y, z = first[i], second[i], third[i], fourth[i]
                one[i] += a * w + b * x + c * y + d * z
                other[i] += e * w + f * x + g * y + h * z
        else:
            for i in range(len(one)):
                one[i] += a * first[i] + b * second[i] + c * third[i] + d * fourth[i]
    waiting.fill(0.0)


@kernel
def _add_to_state(grams: Array, state: Array, changes: Array) -> None:
    """Add `changes`, which is (topics, features), to W, and its products to G w. Zeros cost nothing."""
    rows, columns = grams.reshape(len(grams), -1), state.reshape(len(state), -1)
    waiting, sources = np.zeros((len(state), _QUEUE)), np.zeros(_QUEUE, np.intp)
    count = 0
    for feature in range(len(grams)):
        moved = False
        for k in range(len(state)):
            waiting[k, count] = change = changes[k, feature]
            columns[k, feature] += change
            moved |= change != 0.0
        sources[count] = feature
        count += moved
        if count == _QUEUE or feature == len(grams) - 1:
            _flush(rows, columns, waiting, sources)
            count = 0


@kernel
def _sweep(
    grams: Array,
    diagonals: Array,
    targets: Array,
    couplings: Array,
    weights: Array,
    views: Indices,
    order: Indices,
    p: int,
    start: Array,
    state: Array,
) -> tuple[float, bool]:
    """One pass of coordinate descent on the loss + Σ weights[topic, view]·|W|^p, with H fixed.

    `targets` is minus half the gradient in Wᵀ at 0. `state` begins as a copy of `start`. Returns a lower
    bound on the decrease, and whether a topic has shrunk so far that its G w must be computed again.
    """
    topics, designs = couplings.shape[1:]
    rows, columns = grams.reshape(len(grams), -1), state.reshape(topics, -1)
    waiting, sources = np.zeros((topics, _QUEUE)), np.zeros(_QUEUE, np.intp)
    products = np.empty((topics, designs))  # each G w at one feature, with the changes that still wait
    flat_couplings, flat_products = couplings.reshape(topics, -1), products.reshape(-1)
    count = 0
    decrease = 0.0
    for feature in order:  # no array views in here: they would cost more than the arithmetic
        one, two, three, _ = sources  # the last slot is empty
        for design in range(designs):
            x, y, z = grams[one, design, feature], grams[two, design, feature], grams[three, design, feature]
            for k in range(topics):
                pending = waiting[k, 0] * x + waiting[k, 1] * y + waiting[k, 2] * z
                products[k, design] = state[k, 1 + design, feature] + pending
        moved = False
        for k in range(topics):
            old = state[k, 0, feature]
            weight = weights[k, views[feature]]
            new = curvature = 0.0
            if weight < np.inf:
                for design in range(designs):
                    curvature += couplings[k, k, design] * diagonals[feature, design]
                target = targets[k, feature] + curvature * old
                for i in range(topics * designs):
                    target -= flat_couplings[k, i] * flat_products[i]
                if p == 2:
                    curvature += weight
                    new = target / curvature
                elif 2.0 * abs(target) > weight and curvature > 0.0:
                    new = (target - math.copysign(0.5 * weight, target)) / curvature
            if new != old:
                state[k, 0, feature] = new
                waiting[k, count] = change = new - old
                decrease += curvature * change * change
                for design in range(designs):
                    products[k, design] += change * diagonals[feature, design]
                moved = True
        sources[count] = feature
        count += moved
        if count == _QUEUE or feature == order[-1]:
            _flush(rows, columns, waiting, sources)
            count = 0
    has_collapsed = False
    for k in range(topics):
        has_collapsed |= dot(state[k, 0], state[k, 0]) < _COLLAPSE * dot(start[k, 0], start[k, 0])
    return decrease, has_collapsed


@subroutine
def _fit_tasks(state: Array, linear: Array, eta: float, H: Array, solve: bool) -> float:
    """The loss's fall from Θ = 0 to Θ = W H. With `solve`, H is first set to its closed form."""
    topics = len(state)
    inner = np.empty((topics, topics))  # Wᵀ G W
    factor = np.empty((topics, topics))  # the Cholesky factor of that plus η·I
    correlations, h = np.empty(topics), np.empty(topics)
    fall = 0.0
    for task in range(len(linear)):
        for k in range(topics):
            for other in range(k + 1 if 1 + task < state.shape[1] else 0):  # a shared G is factorised once
                inner[k, other] = inner[other, k] = dot(state[k, 0], state[other, 1 + task])
                rest = inner[k, other] - dot(factor[k, :other], factor[other])
                if other < k:
                    factor[k, other] = rest / factor[other, other]
                else:
                    factor[k, k] = (max(rest, 0.0) + max(eta, _LEAST_PIVOT * inner[k, k])) ** 0.5
            correlations[k] = dot(state[k, 0], linear[task])
            h[k] = (correlations[k] - dot(factor[k, :k], h)) / factor[k, k]
        for k in range(topics - 1, -1, -1):
            H[k, task] = h[k] = h[k] / factor[k, k] if solve else H[k, task]
            add(h[:k], -h[k], factor[k])
        for k in range(topics):
            fall += h[k] * (2.0 * correlations[k] - dot(inner[k], h))
    return fall


@kernel
def _assess(
    state: Array, linear: Array, lengths: Array, model: Model, H: Array, weights: Array
) -> tuple[float, float, float]:
    """The loss's fall from Θ = 0, the blocks' cost, and the size of the terms that cancel in that fall.

    If B is free, H is set to its closed form, it and the state are balanced, and `weights`, which is (topics,
    views), gets the slope of each block's cost.
    """
    _, _, r, _, eta, is_free = model
    fall = _fit_tasks(state, linear, eta, H, is_free)
    total = magnitude = 0.0
    for k in range(len(H)):
        column, h = state[k, 0], H[k]
        ridge = dot(h, h)
        for i in range(len(column)):
            magnitude += ridge * column[i] * column[i] * lengths[i] * lengths[i]
        if is_free:
            cost = weigh_blocks(column, model, weights[k])
            scale = (2 * eta * ridge / (r * cost)) ** (1 / (r + 2)) if cost > 0.0 else 0.0
            _rescale(state[k].reshape(-1), scale)
            _rescale(h, 1 / scale if scale else 0.0)
        total += weigh_blocks(column, model, weights[k])
    return fall, total, magnitude


@lean_subroutine
def _rescale(vector: Array, factor: float) -> None:
    for i in range(len(vector)):
        vector[i] *= factor
