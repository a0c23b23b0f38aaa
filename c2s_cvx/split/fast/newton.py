"""Newton steps on the non-zero entries of W. They finish what sweeps would crawl through."""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.split.fast import kernels
from c2s_cvx.split.fast.quadratic import Quadratic
from c2s_cvx.split.penalty import SplitPenalty

_MAX_NANOSECONDS = 1e9  # about 3,400 entries: past that, a step would hold up Ctrl-C


def sweeps_per_newton_step(model: Quadratic, W: Array) -> float:
    """How many sweeps take as long as one Newton step on W's non-zero entries."""
    if (entries := int(np.count_nonzero(W))) == 0:
        return np.inf
    features, designs, _ = model.grams.shape
    sweep = 1.5e5 + 0.25 * entries * designs * features  # both in nanoseconds, roughly
    step = 5e5 + entries**2 * (15 + len(model.linear)) + entries**3 / 60
    return max(3.0, step / sweep) if step < _MAX_NANOSECONDS else np.inf


def minimise_signed(hessian: Array, pull: Array, x: Array, signs: Array, bend: Array | float = 0.0) -> Array:
    """A step that lowers ½δᵀ·hessian·δ − pullᵀδ and keeps the signs of x + δ. `hessian` is spoilt.

    A singular or indefinite Hessian is damped until it has a Cholesky factor. `bend` is the size of the
    negative curvature to expect, which can be far below the diagonal.
    """
    diagonal = np.abs(hessian.diagonal())
    diagonal = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
    for attempt in range(9):
        hessian.flat[:: len(x) + 1] += (
            1e-15 * 30**attempt * diagonal + (attempt > 0) * 3e-4 * 10**attempt * bend
        )
        try:
            factor = np.linalg.cholesky(hessian)
        except np.linalg.LinAlgError:
            continue
        return kernels.signed_step(factor, pull.copy(), x.copy(), signs, 10**8 // len(x) ** 2)
    return np.zeros_like(x)


def newton_step(
    model: Quadratic,
    penalty: SplitPenalty,
    state: Array,
    H: Array,
    weights: Array,
    *,
    free_H: bool,
    free_B: bool,
) -> Array:
    """The step in Wᵀ. A free H or B follows W, which takes curvature away. Derivatives are halved."""
    block_masses = penalty.masses(state[:, 0].T)
    in_use = (weights < 1e150) & (block_masses > 1e-150)  # a block about to vanish would overflow the Hessian
    topics, features = np.nonzero(state[:, 0] * in_use[model.views].T)
    step = np.zeros_like(state[:, 0])
    if not len(topics):
        return step
    w, blocks = state[:, 0][topics, features], (model.views[features], topics)
    weight, residuals = weights[blocks], model.residuals(state, H)
    slopes = weight * (0.5 * np.sign(w) if penalty.p == 1 else w)
    pull = (H @ residuals)[topics, features] - slopes

    hessian = np.zeros((len(w), len(w)))
    kernels.support_hessian(model.grams, model.couplings(H), topics.copy(), features.copy(), hessian)
    if penalty.p == 2:
        hessian.flat[:: len(w) + 1] += weight
    lost, bend = [], np.zeros(len(w))  # the Hessian loses lostᵀ·lost
    if free_B:
        index = blocks[0] * len(H) + topics
        masses = block_masses[blocks]
        tangents = (weight * masses) ** 0.5
        bend = weight * (0.5 * np.bincount(index)[index] / masses if penalty.p == 1 else 1.0)
        lost.append(np.zeros((weights.size, len(w))))
        lost[0][index, np.arange(len(w))] = (2 - 2 * penalty.r / penalty.p) ** 0.5 * slopes / tangents
    if free_H:
        products = state[:, 1:].swapaxes(0, 1)
        cross = H.T[:, None, topics] * products[:, :, features]
        cross[:, topics, np.arange(len(w))] -= residuals[:, features]
        values, vectors = np.linalg.eigh(products @ state[:, 0].T)
        whitening = vectors / np.sqrt(np.maximum(values, 0.0) + penalty.eta)[:, None, :]
        lost.append((whitening.transpose(0, 2, 1) @ cross).reshape(-1, len(w)))
    if lost:
        stacked = np.vstack(lost)
        hessian -= stacked.T @ stacked
    step[topics, features] = minimise_signed(hessian, pull, w, np.sign(w) * (penalty.p == 1), bend)
    return step
