"""Jumps that descent cannot make: a block or a topic out of use has no slope that leads back."""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.prox import critical_threshold, norm_power_threshold, power_threshold
from c2s_cvx.split.expansion import Expansion
from c2s_cvx.split.fast.reduced import Iterate, ReducedObjective, in_use
from c2s_cvx.split.penalty import SplitPenalty

# A block's worth ignores how the others would adapt, so near misses on either side of 1 get a trial.
_WORTH_REVIVING, _WORTH_REMOVING = 0.5, 3.0
_MAX_BLOCK_TRIALS = 8
_FLAT = 1e-290  # a curvature whose inverse may overflow
_MUCH_RESCALED = 0.2  # a smaller change of a block's length is left to the descent


class Rays:
    """For each block, the expanded objective along the ray from 0 through `directions`, all else fixed.

    `directions` is W for the blocks in use and, with `revive`, a proximal step for the others. At a length
    of l, the objective is curvatures·(l² − 2·unpenalised·l + 2·thresholds·l^r) and a constant.
    """

    def __init__(self, objective: ReducedObjective, point: Iterate, revive: bool) -> None:
        self.expansion = expansion = objective.expansion(point)
        penalty, used, self.r = objective.penalty, in_use(point), objective.penalty.r
        directions, slopes = expansion.W.copy(), expansion.residuals.T @ point.H.T
        if revive and not used.all():
            _propose_revivals(penalty, expansion, slopes, used, directions)
        self.directions, self.used = directions, used
        self.curvatures, self.costs = expansion.block_curvatures(directions), penalty.costs(directions)
        self.slopes_at_zero = penalty.view_sums(slopes * directions) + used * self.curvatures
        inverse = 1 / np.where(self.curvatures > _FLAT, self.curvatures, np.inf)
        self.unpenalised = np.minimum(np.maximum(self.slopes_at_zero * inverse, 0.0), 1e100)
        self.thresholds = 0.5 * self.costs * inverse
        # How many times its cost a block could bear and stay in use.
        self.worths = critical_threshold(self.unpenalised, self.r) / np.where(
            self.thresholds > 0, self.thresholds, np.inf
        )

    def movers(self) -> np.ndarray:
        """The blocks to remove or revive, and those that a Newton step along the ray would much rescale."""
        slopes = self.r * self.thresholds
        is_far = np.abs(1 + slopes - self.unpenalised) > _MUCH_RESCALED * (1 - (1 - self.r) * slopes)
        return ((self.worths > 1) != self.used) | (self.used & is_far)

    def best(self) -> tuple[Array, Array]:
        """The length of the best point on each ray, and the gain of moving there."""
        lengths, slopes = power_threshold(self.unpenalised, self.thresholds, self.r), self.slopes_at_zero
        present = self.used * (self.curvatures - 2 * slopes + self.costs)
        reached = lengths * (lengths * self.curvatures - 2 * slopes) + self.costs * lengths**self.r
        return lengths, present - reached


def _propose_revivals(
    penalty: SplitPenalty, expansion: Expansion, slopes: Array, used: np.ndarray, directions: Array
) -> None:
    """Write to `directions` a proximal step from 0 for each block out of use."""
    curvatures = penalty.view_sums(expansion.entry_curvatures().T) / penalty.sizes[:, None]
    steps = 1 / np.where(~used & (curvatures > 1e-150), curvatures, np.inf)
    thresholds = 0.5 * _WORTH_REVIVING * penalty.gamma * steps
    # Most steps are 0, and a bound shows it: the slopes gain on x at most ‖slopes‖₂‖x‖₂ and ‖slopes‖∞‖x‖₁.
    lengths = np.sqrt(penalty.view_sums(np.square(slopes)))
    duals = lengths if penalty.p == 2 else np.maximum.reduceat(np.abs(slopes), penalty.starts)
    hopeful = (
        thresholds * lengths**penalty.r < critical_threshold(steps * lengths, penalty.r) * duals**penalty.r
    )
    for view in np.flatnonzero(hopeful.any(axis=1)):
        features, topics = penalty.views[view], np.flatnonzero(hopeful[view])
        directions[features, topics] = norm_power_threshold(
            (steps[view, topics] * slopes[features, topics]).T,
            thresholds[view, topics, None],
            penalty.p,
            penalty.r,
        ).T


def sure_move(objective: ReducedObjective, point: Iterate, found: Rays) -> Iterate | None:
    """A lower point with blocks removed, revived or much rescaled, if their rays show one. Else None."""
    movers = found.movers()
    if not movers.any():
        return None
    best, (lengths, gains) = np.zeros_like(movers), found.best()
    best.flat[np.where(movers, gains, -np.inf).argmax()] = True
    for chosen in (movers, best) if movers.sum() > 1 else (best,):  # each gain holds only on its own
        W = objective.penalty.combine(found.directions, np.where(chosen, lengths, found.used))
        trial = objective.at(W, point.H)
        # For r = 1 the first step of a revival can be too small to show above rounding.
        if trial.value < point.value + point.noise * (objective.penalty.r == 1):
            return trial
    return None


def trial_moves(penalty: SplitPenalty, point: Iterate, found: Rays) -> Iterator[tuple[Array, Array]]:
    """Points (W, H) that are no lower yet, but from which descent may end lower. The likeliest come first."""
    used, W, H = found.used, found.expansion.W, point.H
    alive = used.max(axis=0)
    if not alive.all():
        is_new = np.arange(len(alive)) == alive.argmin()
        for w, h, _ in new_topics(penalty, found.expansion):
            yield np.where(is_new, w, W), np.where(is_new[:, None], h, H)
    if penalty.r < 1:  # at r = 1 the blocks' problem is convex, and the rays miss nothing
        worths = np.maximum(found.worths, 1e-9)
        doubts = np.log(worths) / np.log(np.where(used, _WORTH_REMOVING, _WORTH_REVIVING))
        for block in np.argsort(doubts, axis=None)[: min(_MAX_BLOCK_TRIALS, (doubts < 1).sum())]:
            lengths = used.astype(np.float64)
            lengths.flat[block] = 0.0 if used.flat[block] else found.unpenalised.flat[block]
            yield penalty.combine(found.directions, lengths), H
    rises = topic_worths(penalty, found.expansion)
    costs = penalty.costs(W).sum(axis=0)
    for topic in np.flatnonzero(alive & (rises < (2 + penalty.r / 2) * costs)):
        yield W * (np.arange(len(alive)) != topic), H


def topic_worths(penalty: SplitPenalty, expansion: Expansion) -> Array:
    """How far the loss and η‖H‖² rise without each topic, once the rest of H is fitted again."""
    values, vectors = np.linalg.eigh(expansion.task_hessians)
    inverse_diagonals = (np.square(vectors) / (np.maximum(values, 0.0) + penalty.eta)[:, None, :]).sum(axis=2)
    return (np.square(expansion.H.T) / inverse_diagonals).sum(axis=0)


def new_topics(penalty: SplitPenalty, expansion: Expansion) -> Iterator[tuple[Array, Array, float]]:
    """The residuals' strongest rank-one pattern: whole, then only its best part.

    Each comes as a balanced column w and row h, with the fall of the loss that it promises.
    """
    metric = np.sqrt(expansion.diagonals.mean(axis=0))
    units = np.where(metric > 0, metric, np.inf)
    scaled = expansion.residuals / units
    if len(scaled) <= len(units):  # several times quicker than the SVD, and as good for the leading vector
        h = np.linalg.eigh(scaled @ scaled.T)[1][:, -1]
    else:
        h = np.linalg.svd(scaled, full_matrices=False)[0][:, 0]
    pattern = h @ scaled
    strengths = penalty.view_sums(np.square(pattern))
    choices = [pattern, pattern * (penalty.view_of == strengths.argmax())][: len(strengths)]
    if penalty.p == 1:
        choices.append(pattern * (np.abs(pattern) == np.abs(pattern).max()))
    for choice in choices:
        if (curvature := expansion.curvature_along(choice / units, h)) > 0:
            length = choice @ pattern / curvature
            yield *penalty.balance((length * choice / units)[:, None], h[None]), length**2 * curvature
