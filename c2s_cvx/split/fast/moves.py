"""Jumps that descent cannot make: a block or a topic out of use has no slope that leads back."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.prox import critical_threshold, norm_power_threshold, power_threshold
from c2s_cvx.split.expansion import Expansion
from c2s_cvx.split.fast.reduced import Iterate, ReducedObjective, in_use
from c2s_cvx.split.penalty import SplitPenalty

# A block's worth ignores how the others would adapt, so near misses on either side of 1 get a trial.
_WORTH_REVIVING, _WORTH_REMOVING = 0.5, 3.0
_MAX_BLOCK_TRIALS = 8
_MUCH_RESCALED = 0.2  # a smaller change of a block's length is left to the descent


class Rays(NamedTuple):
    """For each block, the expanded objective along the ray from 0 through `directions`, all else fixed."""

    expansion: Expansion
    directions: Array  # W itself for blocks in use
    lengths: Array  # of the best point on the ray
    unpenalised: Array  # where the loss alone is least
    gains: Array  # of moving to the best point
    worths: Array  # how many times its cost a block could bear and stay in use


def rays(objective: ReducedObjective, point: Iterate, revive: bool) -> Rays:
    """Search every block's ray exactly. With `revive`, blocks out of use get a proximal step as direction."""
    expansion, penalty, used = objective.expansion(point), objective.penalty, in_use(point)
    directions, slopes = point.W.T.copy(), point.H @ expansion.residuals
    if revive and not used.all():
        diagonals = penalty.view_sums(expansion.entry_curvatures().T) / penalty.sizes[:, None]
        for view, features in enumerate(penalty.views):
            if len(topics := np.flatnonzero(~used[view] & (diagonals[view] > 1e-150))):
                step = 1 / diagonals[view, topics, None]
                threshold = 0.5 * _WORTH_REVIVING * penalty.gamma * step
                directions[topics, features] = norm_power_threshold(
                    step * slopes[topics, features], threshold, penalty.p, penalty.r
                )
    curvatures, costs = expansion.block_curvatures(directions.T), penalty.costs(directions.T)
    slopes_at_zero = penalty.view_sums((slopes * directions).T) + used * curvatures
    inverse = 1 / np.where(curvatures > 1e-290, curvatures, np.inf)
    unpenalised, thresholds = np.clip(slopes_at_zero * inverse, 0.0, 1e100), 0.5 * costs * inverse
    lengths = power_threshold(unpenalised, thresholds, penalty.r)
    gains = used * (curvatures - 2 * slopes_at_zero + costs)
    gains -= lengths * (lengths * curvatures - 2 * slopes_at_zero) + costs * lengths**penalty.r
    worths = critical_threshold(unpenalised, penalty.r) / np.where(thresholds > 0, thresholds, np.inf)
    return Rays(expansion, directions.T, lengths, unpenalised, gains, worths)


def sure_move(objective: ReducedObjective, point: Iterate, found: Rays) -> Any:
    """A lower point with blocks removed, revived or much rescaled, if their rays show one. Else None."""
    used = in_use(point)
    movers = np.abs(found.lengths - used) > _MUCH_RESCALED * used
    if not movers.any():
        return None
    best = np.zeros_like(movers)
    best.flat[np.where(movers, found.gains, -np.inf).argmax()] = True
    for chosen in (movers, best) if movers.sum() > 1 else (best,):  # each gain holds only on its own
        W = objective.penalty.combine(found.directions, np.where(chosen, found.lengths, used))
        trial = objective.at(W, point.H)
        # For r = 1 the first step of a revival can be too small to show above rounding.
        if trial.value < point.value + point.noise * (objective.penalty.r == 1):
            return trial
    return None


def trial_moves(penalty: SplitPenalty, point: Iterate, found: Rays) -> Iterator[tuple[Array, Array]]:
    """Points (W, H) that are no lower yet, but from which descent may end lower. The likeliest come first."""
    used, W, H = in_use(point), point.W, point.H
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
