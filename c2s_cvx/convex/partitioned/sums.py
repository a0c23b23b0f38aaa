"""The certificate as sums over blocks of rows: the shares of `certificate.gap`, in plain double precision.

Two things there depend on all rows at once. The factor that shrinks ν is known only after the pass, so the
blocks' shares are summed at a few factors, and bounded between them by convexity. And free weights need a ν
that is orthogonal to their columns, so one pass finds the move that makes it so, and a second one proves it.
"""

from collections.abc import Mapping
from math import inf
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.certificate.feasibility import INWARD
from c2s_cvx.convex.certificate.gap import DualPoint, feasible_shrink, loss_share, settle, terms_share
from c2s_cvx.convex.certificate.primal import ROUNDING, UNDERFLOW, Primal, evaluate, penalties
from c2s_cvx.convex.objective.design import Design, precise_correlations
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.partitioned.blocks import Block, block_problem, free_columns
from c2s_cvx.losses import Loss

_FREE = ""  # names the free columns' correlations; no term can have this name
_SHRINKS = (0.0, 1 - 1e-4, 1.0)  # near the optimum the factor lies between the last two
_LARGEST_MOVE = 0.5  # in units of a row's mobility: it then stays admissible
_MOVE_ACCURACY = 1e-12  # of a Gram matrix, as a guess at what a move will leave. The second pass checks it
_MOVE_MARGIN = 8.0  # on that guess
_LEAST_EIGENVALUE = 0.75  # of the Gram matrix in a move's basis, where it should be the identity


class Move(NamedTuple):
    """What takes one point's ν off the free columns Z.

    B = Z @ basis is about orthonormal. ν less mobility × B @ coefficients is near an exactly orthogonal
    point, whose coefficients are within `distance` of these.
    """

    basis: Array
    coefficients: Array
    distance: float


class Request(NamedTuple):
    """What one pass is to sum. Each group of the `local` terms lies within one block.

    `with_model` says that the loss's quadratic model at this point is likely to be minimised next.
    """

    terms: Mapping[str, BoundTerm]
    loss: Loss
    point: Point
    local: tuple[str, ...]
    with_model: bool = False
    move: Move | None = None


class Sums(NamedTuple):
    """One pass over some blocks. The local terms are counted here, and the others have their correlations."""

    blocks: int
    rows: int
    loss: float
    penalty: float
    error: float  # of their sum
    shares: Array  # the loss's and the local terms' shares of the gap, at each of `_SHRINKS`
    free_gram: Array  # after a move, in its basis
    free_nonzeros: Array  # the weight of the rows on which each free column is not 0
    correlations: Point
    errors: Point
    levels: dict[str, float]  # the dual norm of each local term's correlations
    shrink: float  # the factor on ν that the local terms need, or 0 if a move has gone too far
    grams: Any = 0.0  # each cell's system of the quadratic model, where a layout sums them

    def plus(self, other: "Sums") -> "Sums":
        correlations = {name: G + other.correlations[name] for name, G in self.correlations.items()}
        errors = {
            name: (E + other.errors[name] + EPSILON * np.abs(correlations[name])) * (1 + 2 * EPSILON)
            for name, E in self.errors.items()
        }
        added = (mine + theirs for mine, theirs in zip(self[:8], other[:8], strict=True))  # type: ignore[operator]
        levels = {name: max(level, other.levels[name]) for name, level in self.levels.items()}
        shrink = min(self.shrink, other.shrink)
        return Sums._make((*added, correlations, errors, levels, shrink, self.grams + other.grams))


@np.errstate(all="ignore")  # an overflow ends as a gap that proves nothing
def block_sums(block: Block, request: Request) -> tuple[Sums, SumOfTerms, Array]:
    """A block's sums, with its problem and its fitted values."""
    point = block.own(request.point, request.local)
    local = {name: request.terms[name] for name in request.local}
    others = {
        name: BoundTerm(term.grouping, term.shape, features=term.features)  # the client adds their penalties
        for name, term in request.terms.items()
    }
    problem = block_problem(block, others | local, request.loss)
    primal = evaluate(problem, point, precise=False)
    free = problem.rows.select(free_columns(request.terms))
    dual, gram = _dual_point(problem, primal, free, request.move)
    shares = [
        loss_share(problem, primal, shrink * dual.values, dual.parts)
        + terms_share(local, point, dual, shrink)
        for shrink in _SHRINKS[1:]
    ]
    correlations = {_FREE: dual.correlations[_FREE]}
    errors = {_FREE: dual.errors[_FREE]}
    for name in others.keys() - local.keys():
        for own, whole in ((dual.correlations, correlations), (dual.errors, errors)):
            whole[name] = np.zeros(others[name].shape)
            whole[name][:, block.members[name]] = own[name]
    sums = Sums(
        blocks=1,
        rows=problem.n_rows,
        loss=primal.loss,
        penalty=primal.penalty,
        error=primal.error,
        shares=np.array([primal.loss + primal.error, *shares]),  # at ν = 0 the mismatch is the loss
        free_gram=gram,
        free_nonzeros=problem.row_weights @ (free.matrix != 0),
        correlations=correlations,
        errors=errors,
        levels={name: term.dual_norm(dual.correlations[name]) for name, term in local.items()},
        shrink=0.0 if dual.obstacle else feasible_shrink(local, dual),
    )
    return sums, problem, primal.fitted


def _dual_point(
    problem: SumOfTerms, primal: Primal, free: Rows, move: Move | None
) -> tuple[DualPoint, Array]:
    """A block's ν, after the move if there is one, and the free columns' Gram matrix under its mobility."""
    loss = problem.loss_function
    slopes = INWARD * primal.slopes
    mobility = problem.weighted(loss.mobility(problem.targets, slopes))
    B = free.matrix if move is None else free.matrix @ move.basis
    parts = np.zeros((3, problem.n_rows))
    obstacle = None
    values = parts[0] = problem.weighted(slopes)
    if move is None:
        parts[2] = EPSILON / 2 * np.abs(values)  # what a move will lose when ν is rounded again
    else:
        change = B @ move.coefficients
        reach = np.linalg.norm(B, axis=1) * move.distance
        values = parts[0] = values - mobility * change
        if not (loss.quadratic or (np.abs(change) + reach)[mobility > 0].max(initial=0) <= _LARGEST_MOVE):
            obstacle = "the move leaves the range of ν"
    correlations, errors = problem.design.bounded_correlations(values)
    # The distance is these errors over the columns' least singular value, so plain sums would not do.
    (correlations[_FREE],), (errors[_FREE],) = precise_correlations(
        free, Grouping.whole(problem.n_rows), parts
    )
    if move is not None:
        parts[2] = mobility * reach
        for name, moved in Design(Rows(np.abs(problem.X)), problem.terms).correlations(parts[2]).items():
            errors[name] = errors[name] + 2 * moved
    dual = DualPoint(values, correlations, errors, parts if move else None, obstacle=obstacle)
    return dual, (B.T * mobility) @ B


def find_move(sums: Sums) -> Move | None:
    """The move that takes a pass's ν off the free columns. None unless they are clearly independent."""
    used = sums.free_nonzeros > 0  # the others are orthogonal to any ν
    gram = sums.free_gram[np.ix_(used, used)]
    if not (np.isfinite(gram).all() and (gram.diagonal() > UNDERFLOW).all()):
        return None
    lengths = np.sqrt(gram.diagonal())
    eigenvalues, directions = np.linalg.eigh(gram / np.outer(lengths, lengths))
    least = eigenvalues.min(initial=1.0)
    if not least > ROUNDING * len(gram) ** 2:  # then Z @ basis is right to eight digits
        return None
    basis = np.zeros((len(used), len(gram)))
    basis[used] = directions / np.outer(lengths, np.sqrt(eigenvalues))
    coefficients = sums.correlations[_FREE] @ basis
    left = np.linalg.norm(sums.errors[_FREE] @ np.abs(basis) + _MOVE_ACCURACY / least * np.abs(coefficients))
    return Move(basis, coefficients, float(_MOVE_MARGIN * left) + UNDERFLOW**0.5)


def _is_off_free_columns(sums: Sums, move: Move | None) -> bool:
    """Whether a ν that is exactly orthogonal to them lies within the distance that was charged."""
    if move is None or not np.isfinite(sums.free_gram).all():
        return False
    misses = (np.abs(sums.correlations[_FREE]) + sums.errors[_FREE]) @ np.abs(move.basis)
    is_orthonormal = np.linalg.eigvalsh(sums.free_gram).min(initial=1.0) >= _LEAST_EIGENVALUE
    # The exact move is at most the misses over that eigenvalue. What is left of the 2 covers rounding.
    return bool(is_orthonormal and 2 * np.linalg.norm(misses) <= move.distance)


@np.errstate(all="ignore")
def certificate(sums: Sums, request: Request) -> Certificate:
    """The certificate of a pass over all rows. Its `dual` is empty, since ν is never in one place."""
    terms = {name: term for name, term in request.terms.items() if name not in request.local}
    dual = DualPoint(np.empty(0), dict(sums.correlations), dict(sums.errors))
    for name, term in terms.items():
        if (free := term.free_entries) is not None:  # exactly 0 there, or else the gap is not used
            dual.correlations[name] = np.where(free, 0.0, dual.correlations[name])
            dual.errors[name] = np.where(free, 0.0, dual.errors[name])
    penalty, error = penalties(terms, request.point)
    penalty += sums.penalty
    objective = sums.loss + penalty
    if not objective < inf:
        return Certificate(inf, inf, dual.values)
    error += sums.error + (sums.blocks + 2) * EPSILON * objective
    shrink = min(sums.shrink, feasible_shrink(terms, dual))
    gap = inf
    if shrink and (not sums.free_nonzeros.any() or _is_off_free_columns(sums, request.move)):
        gap = float(np.interp(shrink, _SHRINKS, sums.shares))
        gap += (ROUNDING + sums.blocks * EPSILON) * (abs(gap) + objective)
        gap += penalty + terms_share(terms, request.point, dual, shrink)
    return settle(objective, error, gap, dual.values)
