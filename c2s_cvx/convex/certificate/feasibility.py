"""Meeting the constraints on a dual point that shrinking it cannot meet, or only at great cost.

A free entry of a term needs a correlation of exactly 0. A *delicate* entry has a penalty so small against its
column that the last digits of ν decide whether it is met: a raw time stamp under a strength of 1, say.
"""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.convex.certificate.gap import DualPoint, uncertainty, worst_sizes
from c2s_cvx.convex.certificate.primal import SMALLEST, Primal
from c2s_cvx.convex.certificate.projection import Projection, projection
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point

Entries = dict[str, Mask]

INWARD = 1 - 2.0**-44  # takes ν off the ends of its range, where it could not move
# Of a projection, relative to ν: about what doubles and double-doubles can hold.
_PLAIN_ACCURACY = 1e-16
_PRECISE_ACCURACY = 1e-28
# Strengths, relative to the largest correlation that a column could have with ν. Below the last an entry is
# delicate. The earlier ones single out the entries whose penalty costs least to ignore.
_DELICATE = (1e-14, 1e-10, 1e-6)
_SIGN_ROUNDS = 8  # each takes a factorisation, and near an optimum the second finds nothing more to pin
_CLIP_MARGIN = 1 - 1e-9  # room below a strength for the rounding of the move that gets there


def free_entries(problem: SumOfTerms) -> Entries:
    """For each term that has any, the entries with neither penalty nor ridge."""
    return {name: free for name, term in problem.terms.items() if (free := term.free_entries) is not None}


def prepare(problem: SumOfTerms, primal: Primal, proposal: Array | None, precise: bool) -> DualPoint:
    """An admissible ν near the proposal (by default the point's own) that the free entries allow."""
    unweighted = primal.slopes
    if proposal is not None:
        unweighted = problem.loss_function.admissible(problem.targets, problem.unweighted(proposal))
    values = problem.weighted(unweighted)
    free = free_entries(problem)
    if not (free or precise):
        return DualPoint(values, *problem.design.bounded_correlations(values))
    parts = np.zeros((3, problem.n_rows))
    parts[0] = values if problem.loss_function.quadratic else INWARD * values
    # A proposal may be the optimal ν, which knows better than the point which signed entries to use.
    pinned = in_use(problem, free, primal.point if proposal is None else dict.fromkeys(free, np.zeros(1)))
    return _meet(problem, parts, free, pinned, precise)


def in_use(problem: SumOfTerms, entries: Entries, point: Point) -> Entries:
    """These entries, less those that sit at a sign constraint."""
    return {
        name: mask & (point[name] > 0) if problem.terms[name].nonnegative else mask
        for name, mask in entries.items()
    }


def _meet(problem: SumOfTerms, parts: Array, entries: Entries, pinned: Entries, precise: bool) -> DualPoint:
    """ν moved to where these entries would allow it without any penalty.

    Under W ≥ 0 an entry needs only G ≤ 0, so it joins the pinned ones only once it is in violation.
    """
    signed = [name for name in entries if problem.terms[name].nonnegative]
    for _ in range(_SIGN_ROUNDS):
        dual = _pin(problem, parts, pinned, precise)
        violated = {
            name: entries[name] & (dual.correlations[name] + dual.errors[name] > 0) for name in signed
        }
        if not any(mask.any() for mask in violated.values()):
            break
        pinned = _union(pinned, violated)
    return dual


def _pin(problem: SumOfTerms, parts: Array, pinned: Entries, precise: bool) -> DualPoint:
    """ν moved to where its correlations are exactly 0 on these entries."""
    loss = problem.loss_function
    obstacle = None
    if any(entries.any() for entries in pinned.values()):
        mover = _mover(problem, parts, pinned)
        parts = mover.project(parts, _PRECISE_ACCURACY if precise else _PLAIN_ACCURACY)
        if not loss.quadratic:  # which admits any ν
            ends = problem.unweighted(parts[0] + np.outer((-1, 1), uncertainty(parts)))
            mover.zero_around((loss.admissible(problem.targets, ends) != ends).any(axis=0), parts)
        obstacle = mover.obstacle
    if precise:
        correlations, errors = problem.design.precise_correlations(parts)
    else:
        correlations, errors = problem.design.bounded_correlations(parts[0], parts[2])
    for name, entries in pinned.items():
        correlations[name][entries] = errors[name][entries] = 0.0
    return DualPoint(parts[0], correlations, errors, parts, pinned, obstacle)


def _mover(problem: SumOfTerms, parts: Array, entries: Entries) -> Projection:
    mobility = problem.loss_function.mobility(problem.targets, problem.unweighted(parts[0]))
    return projection(problem, entries, problem.weighted(mobility))


def _union(first: Entries, second: Entries) -> Entries:
    return first | {name: entries | first.get(name, False) for name, entries in second.items()}


def delicate_entries(problem: SumOfTerms, primal: Primal, dual: Array) -> list[Entries]:
    """Ever larger sets of delicate entries, or none."""
    length = max(np.linalg.norm(dual), np.linalg.norm(problem.weighted(primal.slopes)))
    # No correlation counts as less than `SMALLEST`, so a strength near that is delicate on any column.
    largest = problem.rows.column_norms * length + SMALLEST / _DELICATE[0]
    shares = {}
    for name, term in problem.terms.items():
        # A ridge resists like a strength: correlations below √(μ·objective) cost little under it.
        resistance = term.scaled(np.reshape(term.strength + np.sqrt(term.ridge * primal.objective), (-1, 1)))
        shares[name] = np.where(resistance > 0, resistance / largest[term.columns, None], np.inf)
    sets = {}  # by size, so that a level that finds nothing more adds no set
    for level in _DELICATE:
        found = {
            name: np.broadcast_to(share < level, problem.terms[name].shape)
            for name, share in shares.items()
            if share.min() < level
        }
        if found:
            sets[sum(map(np.count_nonzero, found.values()))] = found
    return list(sets.values())


def repairs(
    problem: SumOfTerms, primal: Primal, dual: DualPoint, delicate: list[Entries]
) -> Iterator[DualPoint]:
    """Dual points that meet the delicate entries' constraints by a move along their columns alone.

    Such a move is tiny, because the columns are huge. Shrinking all of ν instead would cost a share of every
    penalty.
    """
    assert dual.parts is not None and dual.pinned is not None
    # Ignoring a penalty adds it to the gap, but the weights of a huge column are usually tiny.
    free = free_entries(problem)
    for entries in delicate:
        pinned = _union(dual.pinned, in_use(problem, entries, primal.point))
        yield _meet(problem, dual.parts, _union(free, entries), pinned, precise=True)
    # Otherwise scale each feature's correlations down to its strength.
    factors = np.ones(problem.n_features)
    for name, mask in delicate[-1].items():
        term = problem.terms[name]
        if term.penalty is not None and term.strength and not term.has_ridge:
            sizes = worst_sizes(term, dual.correlations[name], dual.errors[name])
            for feature in np.flatnonzero(mask[:, 0]):
                level = term.penalty.dual_norm(sizes * (np.arange(len(sizes)) == feature)[:, None])
                if level > _CLIP_MARGIN * term.strength:
                    column = term.columns[feature]
                    factors[column] = min(factors[column], _CLIP_MARGIN * term.strength / level)
    if factors.min() < 1:
        mover = _mover(problem, dual.parts, _union(dual.pinned, delicate[-1]))
        parts = mover.rescale(dual.parts, factors, _PRECISE_ACCURACY)
        moved = problem.unweighted(parts[0] / np.sqrt(INWARD))
        if np.array_equal(problem.loss_function.admissible(problem.targets, moved), moved):
            yield _meet(problem, parts, free, dual.pinned, precise=True)
