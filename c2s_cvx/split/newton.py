"""The loss to second order, and Newton steps on the non-zero entries of W. Both methods finish with them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.linalg.blas import dtrsv

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.penalty import Pair, SplitPenalty, ratio
from c2s_cvx.split.problem import SplitProblem

_STEP_LENGTHS = 0.5 ** np.arange(12)
_MAX_ENTRIES = 3_400  # past this, the factorisation would hold up Ctrl-C for over a second
_MAX_CROSS_TERMS = 20_000_000  # between the entries of W and those of H: 160 MB
_ROWS_PER_CALL = 2_000  # of a product that forms a Hessian: it bounds the memory, and the wait for Ctrl-C
_VANISHING = 1e-150  # a block this small would overflow the Hessian
_DAMPING_ATTEMPTS = 9  # the last one's damping is far above any negative curvature
_DROP_FLOPS = 10**9  # the most that one step spends on entries that reach zero


class Expansion(ABC):
    """loss(Θ + Δ) ≈ loss(Θ) + Σ_t (δ_tᵀ G_t δ_t − 2·residuals[t]·δ_t), so derivatives are halved.

    Arrays with an entry per task have a single one where every G_t is the same.
    """

    W: Array
    H: Array
    residuals: Array  # minus half the gradient in Θ, as (tasks, features)
    diagonals: Array  # the diagonal of each G_t, or an estimate of it, as (tasks, features)
    products: Array  # each G_t W, as (tasks, topics, features)

    @property
    def task_hessians(self) -> Array:
        """Each Wᵀ G_t W."""
        return self.products @ self.W

    @abstractmethod
    def hessian(self, topics: Indices, features: Indices) -> Array:
        """In these entries of W, which are sorted by topic. Only its lower triangle need be right."""

    @abstractmethod
    def curvatures(self, features: slice, directions: Array) -> Array:
        """dᵀ G_t d for each column d of `directions`, which moves these features, as (tasks, columns)."""


class RowExpansion(Expansion):
    """The expansion of any smooth loss, from the raw rows. No matrix over all pairs of features is formed."""

    def __init__(self, problem: SplitProblem, W: Array, H: Array) -> None:
        self.rows = rows = problem.rows
        self.W = W
        self.H = H
        self.projected = rows.projected(W)
        self.fitted = self.projected.apply(H / problem.n_views)
        # G_t = X_tᵀ diag(row_curvatures) X_t, with the 1/V of the fitted values taken in.
        self.row_curvatures = problem.curvature_at(self.fitted) / (2 * problem.n_views**2)
        self.by_task = rows.split(self.row_curvatures)
        self.residuals = 0.5 * problem.correlations(problem.dual_at(self.fitted)).T
        means = ratio(rows.task_sums(self.row_curvatures), rows.task_sums(rows.row_weights))
        self.diagonals = means[:, None] * rows.weighted_squares

    @cached_property
    def products(self) -> Array:  # type: ignore[override]
        tasks = zip(self.rows.task_designs, self.projected.task_designs, self.by_task, strict=True)
        return np.array([(F.T * curvatures) @ X for X, F, curvatures in tasks])

    @property
    def task_hessians(self) -> Array:
        return self.projected.grams(self.row_curvatures)

    def hessian(self, topics: Indices, features: Indices) -> Array:
        hessian = np.zeros((len(topics), len(topics)))
        n_designs = len(self.rows.designs)
        tasks_of_each = np.split(np.arange(len(self.by_task)), n_designs)
        for X, tasks in zip(self.rows.designs, tasks_of_each, strict=True):
            H = self.H[:, tasks]
            curvatures = np.array([self.by_task[task] for task in tasks])
            for first in range(0, len(X), _ROWS_PER_CALL):
                piece = slice(first, first + _ROWS_PER_CALL)
                columns = X[piece].T[features]
                if len(tasks) == 1:
                    columns *= H[topics] * np.sqrt(curvatures[:, piece])
                    hessian += columns @ columns.T
                    continue
                for topic, (start, end) in enumerate(pairwise(topics.searchsorted(range(len(H) + 1)))):
                    couplings = (H * H[topic]) @ curvatures[:, piece]  # of this topic with each, row by row
                    hessian[start:end, :end] += (
                        columns[start:end] @ (columns[:end] * couplings[topics[:end]]).T
                    )
        return hessian

    def curvatures(self, features: slice, directions: Array) -> Array:
        squares = (np.square(X[:, features] @ directions) for X in self.rows.designs)
        return self.rows.with_designs(squares).adjoint(self.row_curvatures).T


def is_affordable(n_entries: int, H: Array) -> bool:
    """Whether a Newton step on this many entries of W fits the limits on time and memory."""
    return 0 < n_entries <= _MAX_ENTRIES and n_entries * H.size <= _MAX_CROSS_TERMS


def newton_step(expansion: Expansion, penalty: SplitPenalty, B: Array | None = None) -> Pair:
    """The steps in W and H. A given B is held, and H with it. Otherwise B follows W."""
    W, H, residuals = expansion.W, expansion.H, expansion.residuals
    weights = penalty.weights(penalty.best_B(W) if B is None else B)
    masses = penalty.masses(W)
    is_movable = (weights < 1 / _VANISHING) & (B is not None or masses > _VANISHING)
    is_lasso = penalty.p == 1
    loss_slopes = residuals.T @ H.T
    is_chosen = penalty.expand(is_movable)
    if is_lasso:  # a zero stays, unless its slope outweighs the penalty
        is_chosen &= (W != 0) | (2 * np.abs(loss_slopes) > penalty.expand(weights))
    topics, features = np.nonzero(is_chosen.T)
    step_W, step_H = np.zeros_like(W), np.zeros_like(H)
    if not is_affordable(len(topics), H):
        return step_W, step_H
    w = W[features, topics]
    blocks = penalty.view_of[features] * len(H) + topics
    weight = weights.flat[blocks]
    loss_slopes = loss_slopes[features, topics]
    signs = np.sign(np.where(w, w, loss_slopes)) * is_lasso
    penalty_slopes = weight * (0.5 * signs if is_lasso else w)
    negative_gradient = loss_slopes - penalty_slopes
    hessian = expansion.hessian(topics, features)
    hessian.flat[:: len(w) + 1] += weight * (penalty.p - 1)
    concavity: Array | float = 0.0
    if B is None:  # eliminating B and H takes curvature away
        mass = masses.flat[blocks]
        concavity = weight * (0.5 * np.bincount(blocks)[blocks] / mass if is_lasso else 1.0)
        through_B = np.arange(weights.size)[:, None] == blocks
        through_B = through_B * penalty_slopes * np.sqrt((2 - 2 * penalty.r / penalty.p) / (weight * mass))
        cross = H.T[:, None, topics] * expansion.products[:, :, features]
        cross[:, topics, np.arange(len(w))] -= residuals[:, features]
        whitening = task_whitening(expansion.task_hessians, penalty.eta)
        through_H = whitening.mT @ cross
        towards_H = whitening.mT @ (residuals @ W - penalty.eta * H.T)[:, :, None]
        negative_gradient -= np.tensordot(towards_H[:, :, 0], through_H)
        lost = np.vstack([through_B, *through_H])
        hessian -= lost.T @ lost
    step = minimise_signed(hessian, negative_gradient, w, signs, concavity)
    step_W[features, topics] = step
    if B is None:
        step_H = (whitening @ (towards_H - through_H @ step[:, None]))[:, :, 0].T
    return step_W, step_H


def task_whitening(hessians: Array, ridge: float) -> Array:
    """For each semidefinite matrix M, an S with S Sᵀ = (M + ridge·I)⁻¹. The ridge may be tiny."""
    values, vectors = np.linalg.eigh(hessians)
    return vectors / np.sqrt(np.maximum(values, 0.0) + ridge)[:, None, :]


def minimise_signed(
    hessian: Array, negative_gradient: Array, x: Array, signs: Array, concavity: Array | float = 0.0
) -> Array:
    """A step δ that lowers ½δᵀ·hessian·δ − negative_gradientᵀδ and keeps the signs of x + δ.

    A sign of 0 leaves its entry free. `hessian` is overwritten: it is damped until it has a Cholesky factor.
    `concavity` is the size of the negative curvature to expect, which can be far below the diagonal.
    """
    diagonal = np.abs(hessian.diagonal())
    diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
    for attempt in range(_DAMPING_ATTEMPTS):
        against_rounding = 1e-15 * 30**attempt * diagonal
        hessian.flat[:: len(x) + 1] += against_rounding + (attempt > 0) * 3e-4 * 10**attempt * concavity
        with suppress(np.linalg.LinAlgError):
            step = _signed_step(np.linalg.cholesky(hessian).T, negative_gradient, x, signs)
            if np.isfinite(step).all():
                return step
    return np.zeros_like(x)


def _signed_step(upper: np.ndarray, negative_gradient: Array, x: Array, signs: Array) -> Array:
    """Head for the minimum, and hold each entry that reaches zero on the way. The Hessian is upperᵀ·upper.

    In the coordinates upper·δ the Hessian is the identity, so holding an entry projects the rest of the way.
    """
    step = np.zeros(len(x))
    is_free = np.ones(len(x), bool)
    normals = np.empty((0, len(x)))  # orthonormal, and spanning those of the held entries
    rest = dtrsv(upper, negative_gradient, trans=1)
    for _ in range(1 + _DROP_FLOPS // len(x) ** 2):
        direction = dtrsv(upper, rest) * is_free
        speeds = -direction * signs
        lengths = np.where(speeds > 0, ratio(np.maximum((x + step) * signs, 0.0), speeds), np.inf)
        first = lengths.argmin()
        if lengths[first] >= 1:
            return step + direction
        step += lengths[first] * direction
        step[first] = -x[first]
        is_free[first] = False
        normal = dtrsv(upper, np.arange(len(x)) == first, trans=1)
        normal -= (normals @ normal) @ normals
        normals = np.vstack([normals, normal / np.linalg.norm(normal)])
        rest = (1 - lengths[first]) * (rest - (normals @ rest) @ normals)
    return step


def newton_trials(expansion: Expansion, penalty: SplitPenalty, B: Array | None = None) -> Iterator[Pair]:
    """(W, H) after `newton_step`, after half of it, and so on."""
    step_W, step_H = newton_step(expansion, penalty, B)
    for length in _STEP_LENGTHS:
        W = expansion.W + length * step_W
        if B is None:  # a block that turns round has passed through the cusp of its cost, and stays there
            W = penalty.combine(W, penalty.view_sums(W * expansion.W) > 0)
        yield W, expansion.H + length * step_H
