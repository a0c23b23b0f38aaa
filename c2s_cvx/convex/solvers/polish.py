"""From a near-optimal point to exact zeros and a gap at rounding level, for any terms and any loss."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solvers.easier import (
    Attempt,
    Guess,
    by_newton,
    first_certified,
    with_resolvable_penalties,
)
from c2s_cvx.convex.solvers.newton.proximal_point import step_work
from c2s_cvx.convex.solvers.unknowns import Unknowns
from c2s_cvx.losses import SmoothLoss

_MAX_ITERATIONS = 20  # from a point that is really near, Newton's method needs two or three
_CHEAP_WORK = 1e7  # operations in a Newton step
_LEAST_CURVATURE = 0.1  # keeps the step short where the loss is flat
_KINK_CURVATURE = 100.0  # and shorter still beside a kink


def polish(
    problem: SumOfTerms, point: Point, tol: float, dual: Array | None = None
) -> tuple[Point, Certificate]:
    """The first polished point that meets `tol`, else the best point seen, the given one included.

    `dual` is a guess at the dual point. Where Newton's method is dear, a proximal step is tried first: it
    gives the zeros, but leaves the gap about as it was.
    """
    attempt = Attempt(problem, Guess(point, dual), tol, max_iter=_MAX_ITERATIONS)
    ways = [with_resolvable_penalties(attempt), by_newton(attempt)]
    ways.insert(0 if step_work(problem) > _CHEAP_WORK else len(ways), _thresholded(problem, point, dual))
    return first_certified(problem, chain(*ways, [attempt.guess]), tol)[:2]


def _thresholded(problem: SumOfTerms, point: Point, dual: Array | None) -> Iterator[Guess]:
    """One short proximal gradient step. It clears the small weights that an interior-point method leaves."""
    fitted = problem.design.fitted(point)
    dual = problem.dual_at(fitted) if dual is None else dual
    weights = problem.row_weights
    curvature = _KINK_CURVATURE * weights
    if isinstance(problem.loss_function, SmoothLoss):
        curvature = np.maximum(problem.curvature_at(fitted), _LEAST_CURVATURE * weights)
    squares = problem.rows.column_squares(curvature)
    diagonal = {
        name: np.outer(squares[term.columns], term.grouping.sizes / problem.n_rows)
        for name, term in problem.terms.items()
    }
    unknowns = Unknowns(problem.terms)
    steps = unknowns.curvature_steps(unknowns.vector(diagonal))
    origin = unknowns.vector(point)
    gradient = unknowns.vector(problem.design.correlations(dual))
    # A step that suits one summand alone says whether it is zero. All may move at once only by a shorter one.
    kept = unknowns.proximal_step(origin, gradient, steps)[0] != 0
    steps /= sum(map(len, diagonal.values()))
    yield Guess(unknowns.point(unknowns.proximal_step(origin, gradient, steps)[0] * kept), dual)
