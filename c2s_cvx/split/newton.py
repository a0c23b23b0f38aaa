"""Newton steps on the non-zero entries of W, with H and B following. Both methods finish with them."""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.dense import minimise_signed
from c2s_cvx.split.expansion import Expansion, RowExpansion
from c2s_cvx.split.objective import SplitObjective
from c2s_cvx.split.penalty import SplitPenalty
from c2s_cvx.split.rows import Rows

STEP_LENGTHS = 0.5 ** np.arange(12)
_MAX_ENTRIES = 3_400  # past this, the factorisation would hold up Ctrl-C for over a second
_MAX_CROSS_TERMS = 20_000_000  # between the entries of W and those of H
_VANISHING = 1e-150  # a block this small would overflow the Hessian
_FEWEST_ENTERING = 10
_TASK_STEPS = 4
_TASK_ACCURACY = 1e-4  # a gain in H below this share of the objective leaves its square for the next step


def is_affordable(n_entries: int, H: Array) -> bool:
    """Whether a Newton step on this many entries of W fits the limits on time and memory."""
    return 0 < n_entries <= _MAX_ENTRIES and n_entries * H.size <= _MAX_CROSS_TERMS


def newton_step(
    expansion: Expansion, penalty: SplitPenalty, weights: Array, *, free_H: bool, free_B: bool
) -> tuple[Array, Array]:
    """The step in W, and that of H if it is free. `weights` are the blocks' weights on Σ|w|^p.

    A free H must be near its best for this W. A free H or B follows W, which takes curvature away.
    """
    W, H, residuals = expansion.W, expansion.H, expansion.residuals
    masses, loss_slopes = penalty.masses(W), H @ residuals
    movable = (weights < 1 / _VANISHING) & (masses > _VANISHING if free_B else True)
    topics, features, signs = _support(W.T, loss_slopes, penalty, np.where(movable, weights, np.inf))
    step_W, step_H = np.zeros_like(W), np.zeros_like(H)
    if not is_affordable(len(topics), H):
        return step_W, step_H
    w, entries = W[features, topics], np.arange(len(topics))
    blocks = penalty.view_of[features] * len(H) + topics
    weight = weights.flat[blocks]
    penalty_slopes = weight * (0.5 * signs if penalty.p == 1 else w)
    negative_gradient = loss_slopes[topics, features] - penalty_slopes

    hessian, concavity = expansion.hessian(topics, features), np.zeros(len(w))
    if penalty.p == 2:
        hessian.flat[:: len(w) + 1] += weight
    lost = []  # the Hessian loses lostᵀ·lost
    if free_B:
        mass = masses.flat[blocks]
        concavity = weight * (0.5 * np.bincount(blocks)[blocks] / mass if penalty.p == 1 else 1.0)
        lost.append(np.zeros((weights.size, len(w))))
        lost[0][blocks, entries] = penalty_slopes * np.sqrt((2 - 2 * penalty.r / penalty.p) / (weight * mass))
    if free_H:
        cross = H.T[:, None, topics] * expansion.products[:, :, features]
        cross[:, topics, entries] -= residuals[:, features]
        values, vectors = np.linalg.eigh(expansion.task_hessians)
        whitening = vectors / np.sqrt(np.maximum(values, 0.0) + penalty.eta)[:, None, :]
        whitened = whitening.transpose(0, 2, 1) @ cross
        lost.append(whitened.reshape(-1, len(w)))
    if lost:
        stacked = np.vstack(lost)
        hessian -= stacked.T @ stacked
    step = minimise_signed(hessian, negative_gradient, w, signs * (penalty.p == 1), concavity)
    step_W[features, topics] = step
    if free_H:
        step_H = -(whitening @ (whitened @ step)[:, :, None])[:, :, 0].T
    return step_W, step_H


def _support(
    columns: Array, loss_slopes: Array, penalty: SplitPenalty, weights: Array
) -> tuple[Indices, Indices, Array]:
    """The topics, features and signs of the entries that move: those in use, and the keenest to enter."""
    weights = penalty.expand(weights).T
    chosen = weights < np.inf
    if penalty.p == 1:
        chosen &= columns != 0
        violations = np.where(chosen, 0.0, 2 * np.abs(loss_slopes) / weights).ravel()
        if len(entering := np.flatnonzero(violations > 1)):
            keenest = np.argsort(-violations[entering])[: max(_FEWEST_ENTERING, chosen.sum() // 8)]
            chosen.flat[entering[keenest]] = True
    topics, features = (np.ascontiguousarray(index) for index in np.nonzero(chosen))
    return topics, features, np.sign(np.where(columns != 0, columns, loss_slopes)[topics, features])


def newton_trials(
    problem: SplitObjective, W: Array, H: Array, B: Array | None = None, free_H: bool = True
) -> Iterator[tuple[Array, Array]]:
    """(W, H) after a Newton step from the raw rows, after half of it, and so on. B is free unless given."""
    penalty = problem.penalty
    H = best_H(problem, W, H) if free_H else H
    weights = penalty.weights(penalty.best_B(W) if B is None else B)
    step_W, step_H = newton_step(
        RowExpansion(problem, W, H), penalty, weights, free_H=free_H, free_B=B is None
    )
    for length in STEP_LENGTHS:
        trial = W + length * step_W
        if B is None:  # a block that turns round has passed through the cusp of its cost, and stays there
            trial *= penalty.expand(penalty.view_sums(trial * W) > 0)
        yield penalty.balance(trial, best_H(problem, trial, H + length * step_H)) if free_H else (trial, H)


def task_step(problem: SplitObjective, projected: Rows, H: Array, fitted: Array) -> Array:
    """The Newton step in H. `projected` has the designs X_t W / V, and `fitted` is its product with H."""
    negative_gradient = projected.adjoint(problem.dual_at(fitted)) - 2 * problem.eta * H
    hessians = np.array(list(projected.grams(problem.curvature_at(fitted))))
    diagonals = np.einsum("tkk->tk", hessians)
    diagonals += np.maximum(2 * problem.eta, 1e-15 * diagonals)
    return np.linalg.solve(hessians, negative_gradient.T[:, :, None])[:, :, 0].T


def best_H(problem: SplitObjective, W: Array, H: Array) -> Array:
    """H after a few Newton steps towards its best for this W. One is exact for the squared loss."""
    projected = problem.rows.projected(W / problem.n_views)
    fitted = projected.apply(H)
    value = problem.total_loss(fitted) + problem.penalty.ridge(H)
    for _ in range(1 if problem.is_least_squares else _TASK_STEPS):
        step, before = task_step(problem, projected, H, fitted), value
        change = projected.apply(step)
        for length in STEP_LENGTHS:
            reached = problem.total_loss(fitted + length * change) + problem.penalty.ridge(H + length * step)
            if reached <= before:
                H, fitted, value = H + length * step, fitted + length * change, reached
                break
        if before - value <= _TASK_ACCURACY * value:
            break
    return H
