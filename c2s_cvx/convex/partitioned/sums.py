"""The certificate as sums over blocks of rows: the gap of `certificate.gap`, in plain double precision.

Two things there depend on all rows at once. The factor that shrinks ν is known only after the pass, so the
loss's share is summed at a few factors, and bounded between them by convexity. And free weights need a ν that
is orthogonal to their columns, so one pass finds the move that makes it so, and a second one proves it.
"""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.sums import absolute_dot
from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.certificate.conjugates import overshoot, pairing, ridge_conjugate
from c2s_cvx.convex.certificate.feasibility import INWARD
from c2s_cvx.convex.certificate.gap import loss_share
from c2s_cvx.convex.certificate.primal import ROUNDING, evaluate, relative_rounding
from c2s_cvx.convex.objective.design import Design
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.partitioned.blocks import Block, BlockProblem
from c2s_cvx.losses import Loss

_FREE = ""  # names the free columns as one more term; no real term can have this name
_SHRINKS = (0.0, 1 - 1e-4, 1.0)
_LARGEST_MOVE = 0.5  # in units of a row's mobility: it then stays admissible
_MOVE_ACCURACY, _MOVE_MARGIN = 1e-12, 4.0


class Move(NamedTuple):
    """ν less mobility × Z @ coefficients is near an exact point: ‖lengths × its coefficients‖ ≤ distance."""

    coefficients: Array
    lengths: Array
    distance: float


class Request(NamedTuple):
    """What one pass is to sum. Each group of the `local` terms lies within one block."""

    terms: Mapping[str, BoundTerm]
    loss: Loss
    point: Point
    local: tuple[str, ...]
    move: Move | None = None


class TermShare(NamedTuple):
    """What some groups of a term add to the gap."""

    overshoot: float = 0.0
    level: float = 0.0  # the dual norm of their correlations
    value: float = 0.0
    paired: float = 0.0
    error: float = 0.0  # of `paired`
    value_error: float = 0.0
    conjugate: float = 0.0

    @classmethod
    def of(cls, term: BoundTerm, G: Array, E: Array, W: Array) -> "TermShare":
        total, size, uncertain = pairing(G, E, W)
        value, rounding = term.value(W), relative_rounding(term)
        conjugate = ridge_conjugate(term, G, E) if term.has_ridge else 0.0  # shrinking G only lowers it
        level, error = term.dual_norm(G), uncertain + rounding * size
        return cls(overshoot(term, G, E), level, value, total, error, rounding * value, conjugate)

    def plus(self, other: "TermShare") -> "TermShare":
        # Unlike `max`, `np.maximum` keeps a NaN.
        return TermShare(*np.maximum(self[:2], other[:2]).tolist(), *np.add(self[2:], other[2:]).tolist())


class Sums(NamedTuple):
    """One pass over some blocks. The correlations are those of every term but the local ones."""

    blocks: int
    rows: int
    loss: float
    loss_error: float
    dual_error: float  # what the fitted values' errors do to their pairing with ν
    mismatches: Array  # at each of `_SHRINKS`
    free_gram: Array
    correlations: Point
    errors: Point
    local: dict[str, TermShare]
    largest_move: float

    def plus(self, other: "Sums") -> "Sums":
        correlations = {name: G + other.correlations[name] for name, G in self.correlations.items()}
        errors = {
            name: (E + other.errors[name] + EPSILON * np.abs(correlations[name])) * (1 + 2 * EPSILON)
            for name, E in self.errors.items()
        }
        added = (mine + theirs for mine, theirs in zip(self[:7], other[:7], strict=True))  # type: ignore[operator]
        largest = float(np.maximum(self.largest_move, other.largest_move))
        local = {name: share.plus(other.local[name]) for name, share in self.local.items()}
        return Sums._make((*added, correlations, errors, local, largest))


def free_columns(terms: Mapping[str, BoundTerm]) -> Indices:
    """The columns of X that have a weight with neither penalty nor ridge, which only a common term may."""
    columns = [np.empty(0, np.intp)]
    for name, term in terms.items():
        if (free := term.free_entries) is not None:
            if term.shape[1] > 1:
                raise ValueError(
                    f"term {name!r} has neither a penalty nor a ridge. Over partitions only the common "
                    "weights may be free: give it one, or bring the rows into memory"
                )
            columns.append(term.columns[free[:, 0]])
    return np.unique(np.concatenate(columns))


def block_sums(block: Block, request: Request) -> tuple[Sums, BlockProblem, Array]:
    """A block's sums, with its problem and its fitted values."""
    terms, local, move = request.terms, request.local, request.move
    point = block.own(request.point, local)
    plain = {
        name: BoundTerm(each.grouping, each.shape, features=each.features) for name, each in terms.items()
    }
    if len(free := free_columns(terms)):
        plain[_FREE] = BoundTerm(next(iter(terms.values())).grouping, (len(free), 1), features=free)
        point[_FREE] = np.zeros((len(free), 1))
    problem = BlockProblem(block, plain, request.loss)
    with np.errstate(all="ignore"):  # an overflow ends as a gap that proves nothing
        primal = evaluate(problem, point, precise=False)
        values, radius, largest, gram = problem.weighted(INWARD * primal.slopes), None, 0.0, np.empty((0, 0))
        if len(free):
            Z = problem.design.term_rows[_FREE].matrix
            mobility = problem.weighted(request.loss.mobility(problem.y, INWARD * primal.slopes))
            gram = (Z.T * mobility) @ Z
        if move is not None:
            change, reach = Z @ move.coefficients, np.linalg.norm(Z / move.lengths, axis=1) * move.distance
            values, radius = values - mobility * change, mobility * reach
            largest = float(((np.abs(change) + reach) * (mobility > 0)).max())
        correlations, errors = problem.design.bounded_correlations(values)
        if radius is not None:
            moved = Design(Rows(np.abs(problem.X)), problem.terms).correlations(2 * radius)
            errors |= {name: errors[name] + moved[name] for name in terms}
        mismatches, sizes = [primal.loss], values  # at ν = 0 the mismatch is the loss
        for shrink in _SHRINKS[1:]:
            parts = None if radius is None else np.stack([shrink * values, 0 * radius, radius])
            mismatch, sizes = loss_share(problem, primal, shrink * values, parts)
            mismatches.append(mismatch)
        shares = {}
        for name in local:
            term = terms[name]._replace(shape=point[name].shape)
            shares[name] = TermShare.of(term, correlations.pop(name), errors.pop(name), point[name])
    for found in (correlations, errors):
        for name in found.keys() - {_FREE}:
            part, found[name] = found[name], np.zeros(terms[name].shape)
            found[name][:, block.members[name]] = part
    scalars = primal.loss, primal.error, absolute_dot(sizes, primal.radius)
    sums = Sums(
        1, problem.n_rows, *scalars, np.array(mismatches), gram, correlations, errors, shares, largest
    )
    return sums, problem, primal.fitted


def find_move(sums: Sums) -> Move | None:
    """The move that takes a pass's ν off the free columns. None unless they are provably independent."""
    lengths, least = _conditioning(sums)
    if not least > 0:
        return None
    misses, errors = sums.correlations[_FREE][:, 0] / lengths, sums.errors[_FREE][:, 0] / lengths
    coefficients = np.linalg.solve(_scaled_gram(sums, lengths), misses) / lengths
    left = np.linalg.norm(errors + _MOVE_ACCURACY * np.abs(misses) / least)
    return Move(coefficients, lengths, float(_MOVE_MARGIN * left / least))


def _scaled_gram(sums: Sums, lengths: Array) -> Array:
    """Columns that are zero wherever ν is not need no move, and get a 1 on the diagonal."""
    is_empty = (sums.correlations[_FREE][:, 0] == 0) & (sums.errors[_FREE][:, 0] == 0)
    return sums.free_gram / np.outer(lengths, lengths) + np.diag(is_empty & (sums.free_gram.diagonal() == 0))


def _conditioning(sums: Sums, lengths: Array | None = None) -> tuple[Array, float]:
    """The free columns' lengths, and a lower bound on the least eigenvalue of their scaled Gram matrix."""
    if lengths is None:
        lengths = np.sqrt(np.where(sums.free_gram.diagonal() > 0, sums.free_gram.diagonal(), 1.0))
    if not np.isfinite(gram := _scaled_gram(sums, lengths)).all():
        return lengths, 0.0
    rounding = (sums.rows + 16 * len(gram)) * EPSILON * float(gram.trace())
    return lengths, float(np.linalg.eigvalsh(gram)[0]) - rounding


def _is_off_free_columns(sums: Sums, request: Request) -> bool:
    """Whether an admissible ν that is exactly orthogonal to them lies within the distance charged."""
    if (move := request.move) is None:
        return False
    misses = (np.abs(sums.correlations[_FREE]) + sums.errors[_FREE])[:, 0] / move.lengths
    least = _conditioning(sums, move.lengths)[1]
    is_near = least > 0 and (1 + 1e-6) * np.linalg.norm(misses) <= least * move.distance
    return bool(is_near and (request.loss.quadratic or sums.largest_move <= _LARGEST_MOVE))


def term_shares(sums: Sums, request: Request) -> dict[str, TermShare]:
    """Each term's share, taking the free weights' correlations as exactly 0."""
    shares = {}
    for name, term in request.terms.items():
        if name in sums.local:
            shares[name] = sums.local[name]
            continue
        G, E, free = sums.correlations[name], sums.errors[name], term.free_entries
        if free is not None:
            G, E = np.where(free, 0.0, G), np.where(free, 0.0, E)
        shares[name] = TermShare.of(term, G, E, request.point[name])
    return shares


def certificate(sums: Sums, request: Request) -> Certificate:
    """The certificate of a pass over all rows. Its `dual` is empty, since ν is never in one place."""
    share = TermShare(overshoot=1.0)
    with np.errstate(all="ignore"):
        for each in term_shares(sums, request).values():
            share = share.plus(each)
    objective, no_dual = sums.loss + share.value, np.empty(0)
    if not objective < inf:
        return Certificate(inf, inf, no_dual)
    merging = (sums.blocks + len(request.terms)) * EPSILON  # the relative error of adding up the blocks
    error, gap = sums.loss_error + share.value_error + merging * objective, inf
    if share.overshoot < inf and (not sums.free_gram.size or _is_off_free_columns(sums, request)):
        shrink = 1.0 / share.overshoot
        gap = float(np.interp(shrink, _SHRINKS, sums.mismatches)) + sums.dual_error + share.conjugate
        gap += (ROUNDING + merging) * (gap + objective + abs(share.paired)) + error
        gap += share.value + shrink * (share.error - share.paired)
    return Certificate(objective, gap if 0 <= gap < objective else objective + error, no_dual, error)
