"""The proximal point method: Newton's method for any terms, and the last resort of every other solver.

Each iteration minimises the quadratic model of the loss, plus the penalties, plus ½‖w − x‖²/σ around the
current point x. The step sizes σ grow fast, so few iterations are needed, however ill-conditioned the
problem. The weights are a proximal point, with exact zeros, and the dual point stays sharp where the
penalties are too weak for the answer's own residual to certify it.
"""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.newton.iterate import Iterate
from c2s_cvx.convex.solvers.newton.jacobian import is_opaque
from c2s_cvx.convex.solvers.newton.subproblem import MAX_STEPS, Subproblem
from c2s_cvx.convex.solvers.newton.unknowns import Unknowns

_MAX_ITERATIONS = 200
_MAX_IDLE = 6  # iterations in a row that improve neither the objective nor the gap; also failed ones in all
_FIRST_BOLDNESS, _GROWTH = 30.0, 30.0  # σ in units of each summand's natural step size
_SETTLED = 1e-3  # of the objective: after a larger decrease a certificate would be wasted
_PROGRESS = 1e-10  # of the objective
_SUBPROBLEM_SHARE = 1e-4  # of the tolerance: no subproblem is solved more accurately

_MAX_WORK = 1e10  # operations in one factorisation: a few seconds
_MAX_ENTRIES = 30_000_000
_CALL_WORK = 300_000  # what one call of a proximal operator is worth


def step_work(problem: SumOfTerms) -> float:
    """About how many operations one Newton step takes, or infinity if that is too many."""
    terms, rows = [term for term in problem.terms.values() if not term.removed], problem.n_rows
    if not terms:
        return 0.0
    sizes = [term.shape[0] * term.shape[1] for term in terms]
    features = sum(term.shape[0] for term in terms)
    finest = max(terms, key=lambda term: term.shape[0] * term.shape[1]).grouping
    # Nested groups are eliminated one by one; whatever joins them fills in.
    opaque = sum(size for size, term in zip(sizes, terms, strict=True) if is_opaque(term))
    crossed = sum(
        size for size, term in zip(sizes, terms, strict=True) if finest.parents(term.grouping) is None
    )
    joined, block = min(rows, features + crossed + opaque), min(features, rows / finest.count)
    entries = sum(problem.design.term_rows[name].matrix.size for name in problem.terms) + rows * opaque
    work = entries * (block + opaque) + joined**3 / 3 + opaque * (_CALL_WORK + 3 * opaque**2)
    return work if work <= _MAX_WORK and entries <= _MAX_ENTRIES else np.inf


def newton(
    problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None, dual: Array | None = None
) -> Outcome:
    """The first point that meets `tol`, or else the one of least gap. `dual` is a guess at the dual point.

    A problem that is too large gets its start back, judged.
    """
    iterate = Iterate(problem, start)
    if step_work(problem) == np.inf:
        return Outcome(iterate.point, certify_point(problem, iterate.point, dual, tol), iterate.history)
    unknowns, limit = Unknowns(problem.terms), max_iter or _MAX_ITERATIONS
    subproblem, boldness, settled, idle = (
        Subproblem(problem.design.term_rows, unknowns),
        _FIRST_BOLDNESS,
        False,
        0,
    )
    best: Outcome | None = None
    failures, lowest = 0, iterate.objective
    for iteration in range(1, limit + 1):
        before, tried = iterate.objective, boldness
        if iteration == 1 or not problem.loss_function.quadratic:
            subproblem.load(iterate.curvature())
        with np.errstate(all="ignore"):  # a wild step is refused by the line search
            subproblem.centre(
                unknowns.vector(iterate.point), iterate.slope if dual is None else dual, boldness
            )
            proposal, dual, steps = subproblem.solve(iterate.slope, settled, _SUBPROBLEM_SHARE * tol * before)
        length = iterate.advance(unknowns.point(proposal))
        if steps == MAX_STEPS or not length:
            boldness, dual = max(boldness / _GROWTH, 1.0), dual if length else None
        elif steps <= MAX_STEPS / 3:
            boldness = subproblem.useful(boldness * _GROWTH)
        small_gain = before - iterate.objective <= _SETTLED * before
        settled = small_gain and length == 1 and steps < MAX_STEPS
        if not small_gain and iteration < limit:
            continue
        certificate = certify_point(problem, iterate.point, dual, tol)
        sharper = best is None or certificate.gap < 0.8 * best.certificate.gap
        # Against the lowest so far: an objective that only swings with rounding is no progress.
        lower, lowest = certificate.objective < lowest * (1 - _PROGRESS), min(lowest, certificate.objective)
        idle, failures = 0 if sharper or lower else idle + 1, failures + (steps == MAX_STEPS and not sharper)
        if idle and best and certificate.gap > 2 * best.certificate.gap:  # long steps amplify rounding
            boldness = max(tried / _GROWTH, 1.0)
        if best is None or certificate.gap <= best.certificate.gap or certificate.relative_gap <= tol:
            best = Outcome(iterate.point, certificate, iterate.history, stages=("newton",))
        if certificate.relative_gap <= tol or _MAX_IDLE in (idle, failures):
            return best
    assert best is not None
    return best._replace(exhausted=True)
