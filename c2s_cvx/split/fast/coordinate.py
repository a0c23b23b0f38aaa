"""The squared loss through Gram matrices: H in closed form, and coordinate descent on W."""

import numpy as np

from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.split.fast import kernels
from c2s_cvx.split.fast.descent import ReducedDescent, ReducedPoint
from c2s_cvx.split.newton import Expansion
from c2s_cvx.split.problem import SplitProblem

_FLOPS_PER_CALL = 10**10  # BLAS cannot be interrupted, so long products go in pieces
_MEMORY, _CONVEX_MEMORY = 6, 10  # of Anderson's method: a convex subproblem gains by a longer one
_ANDERSON_RIDGE = 1e-8  # it bounds the weights, which amplify the rounding errors in a state
_SWEEPS_PER_BLOCK = 2.5  # solving for W alone gains about this many times what one plain sweep does
_REFRESH = 200  # sweeps after which the state is recomputed, since extrapolation gathers rounding error


class TaskGrams:
    """The squared loss as its value at 0 + Σ_t (θ_tᵀ G_t θ_t − 2·linear[t]·θ_t).

    `matrices` is (features, tasks, features), with a single G in place of the tasks' where they are alike.
    """

    def __init__(self, problem: SplitProblem) -> None:
        rows = problem.rows
        width = problem.n_features
        self.linear = rows.target_correlations / problem.n_views
        self.matrices = np.empty((width, len(rows.distinct_designs), width))
        self.by_task = self.matrices.swapaxes(0, 1)
        height = max(_FLOPS_PER_CALL // width**2, 16)
        for G, X, weights in zip(
            self.by_task, rows.distinct_designs, rows.split(rows.row_weights), strict=False
        ):
            if rows.weights is not None:
                X = X * np.sqrt(weights[:, None])
            np.matmul(X[:height].T, X[:height], out=G)
            for start in range(height, len(X), height):
                G += X[start : start + height].T @ X[start : start + height]
        self.matrices *= 1 / problem.n_views**2
        self.diagonals = self.by_task.diagonal(axis1=1, axis2=2).T.copy()  # (features, tasks)
        self.metric = np.sqrt(self.diagonals.mean(axis=1))  # the typical length of each column
        # A fixed shuffle: neighbouring features are often alike, which slows sweeps in plain order.
        self.order = np.random.default_rng(0).permutation(width).astype(np.uintp)

    def state(self, W: Array) -> Array:
        """What the kernels work on: each column w of W, followed by every G w."""
        state = np.zeros((W.shape[1], 1 + len(self.by_task), len(W)))
        kernels.add_to_state(self.matrices, state, W.T.copy())
        return state

    def grouped(self, per_task: Array) -> Array:
        """A matrix with a row per task as (Gram matrices, the tasks of each, columns)."""
        return per_task.reshape(len(self.by_task), -1, per_task.shape[1])

    def times(self, Theta: Array) -> Array:
        """Each G_t θ_t, with Θ and the result as (tasks, features)."""
        return (self.grouped(Theta) @ self.by_task).reshape(Theta.shape)


class GramExpansion(Expansion):
    """The expansion of the squared loss, which is exact."""

    def __init__(self, grams: TaskGrams, point: ReducedPoint) -> None:
        self.grams = grams
        self.W = point.W
        self.H = point.H
        self.diagonals = grams.diagonals.T
        self.products = point.state[:, 1:].swapaxes(0, 1)
        self.residuals = grams.linear - (grams.grouped(point.H.T) @ self.products).reshape(grams.linear.shape)

    def hessian(self, topics: Indices, features: Indices) -> Array:
        couplings = kernels.couple(self.H, len(self.grams.by_task))
        places = topics * len(self.W) + features
        entries = zip(topics, features, strict=True)
        return np.array([couplings[k].dot(self.grams.matrices[j]).take(places) for k, j in entries])

    def curvatures(self, features: slice, directions: Array) -> Array:
        return (self.grams.by_task[:, features, features] @ directions * directions).sum(axis=1)


class CoordinateDescent(ReducedDescent):
    """Sweeps of coordinate descent with Anderson extrapolation, or momentum where that fails."""

    def __init__(
        self, grams: TaskGrams, problem: SplitProblem, W: Array, H: Array, B: Array | None = None
    ) -> None:
        self.grams = grams
        memory = _MEMORY if B is None else _CONVEX_MEMORY
        self.anderson = Anderson(W.size * (1 + len(grams.by_task)), W.size, memory, _ANDERSON_RIDGE)
        super().__init__(problem, W, H, B)

    def at(self, W: Array, H: Array) -> ReducedPoint:
        return self._evaluate(self.grams.state(W), H)

    def _evaluate(self, state: Array, H: Array) -> ReducedPoint:
        """It balances the state in place."""
        grams = self.grams
        H = H.copy()
        weights = self.weights.copy()
        fall, cost, magnitude = kernels.assess(state, grams.linear, grams.metric, *self.model, H, weights)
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
        if (self.sweeps + 1) % _REFRESH == 0:
            self.jump(self.at(self.point.W, self.point.H))
        grams, point = self.grams, self.point
        state = np.empty(point.state.shape)
        decrease, collapsed = kernels.sweep(
            grams.matrices,
            grams.diagonals,
            grams.linear,
            point.state,
            point.H,
            point.weights.T,
            self.penalty.view_of,
            grams.order,
            self.penalty.p,
            state,
        )
        if collapsed:
            state = grams.state(state[:, 0].T)
        self.block_gain = _SWEEPS_PER_BLOCK * decrease
        previous, self.previous = self.previous, state
        bar = point.value - decrease + point.noise
        proposal = self.anderson.propose(state, (state[:, 0] - point.state[:, 0]) * grams.metric)
        trial = None if proposal is None else self._accepted(proposal, state, bar)
        if trial is None and self.B is None and previous is not None:
            # Anderson's method is drawn to saddles; momentum carries the point away from them.
            trial = self._accepted(2 * state - previous, state, bar)
        return trial or self._evaluate(state, point.H)

    def _accepted(self, proposal: Array, swept: Array, bar: float) -> ReducedPoint | None:
        """The proposed state, held to the sweep's zeros and (for p = 1) signs, if it is under the bar."""
        changes = np.empty(swept[:, 0].shape)
        if kernels.strays(proposal, swept, self.penalty.p == 1, changes):
            kernels.add_to_state(self.grams.matrices, proposal, changes)
        trial = self._evaluate(proposal, self.point.H)
        return trial if trial.value <= bar else None

    def nanoseconds(self, entries: int) -> tuple[float, float]:
        # As measured: a fixed overhead, and then the arithmetic.
        sweep = 1.5e5 + 0.25 * entries * self.grams.diagonals.size
        return sweep, 5e5 + entries**2 * (15 + self.problem.n_tasks) + entries**3 / 60
