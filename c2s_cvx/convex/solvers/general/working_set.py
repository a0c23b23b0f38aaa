"""Choosing the features that a solve may move, and the terms on those features alone."""

import copy

import numpy as np

from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.solvers.general.low_rank import TrackedNuclear
from c2s_cvx.penalties import BUILT_IN, BlockL2, Nuclear, SumOfNorms

# A dense feature costs its square or cube; a sparse one costs little beside the most frequent ones.
_DENSE_BATCH, _SPARSE_BATCH = 100, 4000
_NEARLY_ACTIVE = 0.8


def working_set(
    problem: SumOfTerms, point: Point, gradient: Point, current: Mask | None
) -> tuple[Mask, bool]:
    """The features to solve for, and whether they hold every one that violates optimality.

    That is `current` while it does. Otherwise it is those in use, and as many again of the worst violators.
    """
    batch = _SPARSE_BATCH if problem.rows.is_sparse else _DENSE_BATCH
    if problem.n_features <= batch:
        return np.ones(problem.n_features, bool) if current is None else current, True
    scores = np.zeros(problem.n_features)
    for name, term in problem.terms.items():
        own = np.where(point[name].any(axis=1), np.inf, _scores(term, gradient[name]))
        scores[term.columns] = np.maximum(scores[term.columns], own)
    if current is not None and current[scores > 1].all():
        return current, True
    used, close = int(np.sum(scores == np.inf)), int(np.sum(scores > _NEARLY_ACTIVE))
    size = max(1, min(close, used + max(used, batch)))
    chosen = scores >= np.partition(scores, -size)[-size]  # with its ties, so that no summand is cut in two
    return chosen, bool(chosen[scores > 1].all())


def _scores(term: BoundTerm, gradient: Array) -> Array | float:
    """Per feature, the largest dual norm of a summand that it is in, relative to that summand's strength."""
    penalty = term.penalty
    if term.removed:
        return 0.0
    if not (isinstance(penalty, SumOfNorms) and type(penalty) in BUILT_IN.values() and term.strength):
        return np.inf
    gradient = term.unscaled(np.maximum(gradient, 0.0) if term.nonnegative else gradient)
    sizes, limits = penalty.dual_summands(gradient), penalty.thresholds(term.strength)
    ratios = np.divide(sizes, limits, out=np.full(len(sizes), np.inf), where=np.greater(limits, 0))
    return ratios[penalty.partition(term.shape)].max(axis=1)


def restrict(term: BoundTerm, kept: Mask) -> BoundTerm:
    """The term as one solve uses it, with all but the `kept` ones of its features held at zero."""
    if type(term.penalty) is Nuclear:
        return term._replace(penalty=TrackedNuclear(term.strength))
    if kept.all():
        return term
    penalty = copy.copy(term.penalty)
    assert isinstance(penalty, SumOfNorms)  # `_scores` keeps every feature of any other term
    partition = penalty.partition(term.shape)
    if penalty.weights is not None and len(partition) > 1:
        penalty.weights = penalty.weights[np.unique(partition[kept])]
    if isinstance(penalty, BlockL2):
        penalty = BlockL2(term.strength, partition[kept, 0], penalty.weights)
    return term._replace(
        penalty=penalty,
        shape=(int(kept.sum()), term.shape[1]),
        features=term.columns[kept],
        ridge=term.ridge if isinstance(term.ridge, float) else term.ridge[kept],
        scales=None if term.scales is None else term.scales[kept],
    )
