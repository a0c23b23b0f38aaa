"""Why an answer is wrong: a nearby problem for which a certificate shows it optimal."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from c2s_cvx._support.validation import Array, TooLargeError
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.certificate.separation import SeparableError
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.status import SolverError
from c2s_cvx.testing.cases.paper import argument_name
from c2s_cvx.testing.verdicts.bounds import (
    Bounds,
    Bracket,
    accuracy_for,
    methods_for,
    objective_of,
    quiet_solve,
)
from c2s_cvx.testing.verdicts.mistakes import in_columns, in_layout, in_loss, in_penalties
from c2s_cvx.testing.verdicts.mistakes.mistake import Mistake
from c2s_cvx.testing.verdicts.report import Diagnosis, Strengths, listed
from c2s_cvx.testing.verdicts.violations import best_step

_RESCALINGS = (0.99, 1.01)
_BLENDS = (1.0, 0.1, 0.01, -0.1, -0.01)  # shares of the way from the answer to the best known point
_ROUGH = 0.1  # a gap that is quick to reach, even where a small one cannot be
_MAX_ITER = 2000  # from an answer that is right, a solve ends at once
_NEGLIGIBLE_STRENGTH = 1e-7  # beside the strength that the problem has
_AGREEMENT = 0.99  # between two estimates of a strength


def diagnose(problem: Problem, point: Point, bracket: Bracket, tol: float) -> list[Diagnosis]:
    """Every explanation under which a suboptimal answer is within `tol` of optimal, the likeliest first."""
    if not any(W.any() for W in point.values()):
        return _diagnose_zero(problem, point, tol)
    found: dict[str, Diagnosis] = {}
    with np.errstate(all="ignore"):  # a nearby problem may overflow at this point, and is then ruled out
        for mistake in _mistakes(problem, point, bracket.point):
            if mistake.cause not in found and _explains(mistake, problem, point, bracket, tol):
                strengths = in_users_form(problem, mistake.strengths) if mistake.strengths else None
                ending = f": that is, for the strengths {listed(strengths)}" if strengths else ""
                found[mistake.cause] = Diagnosis(
                    mistake.cause, f"It is optimal {mistake.clause}{ending}.", strengths
                )
        if not any(diagnosis.lambdas for diagnosis in found.values()):
            for estimate in _estimates(problem, point):
                if _solves(problem.replace(strengths=estimate), point, bracket.point, tol):
                    names = [argument_name(problem, name, "strength") for name in estimate]
                    given = tuple(problem.strengths.values())
                    return [*found.values(), other_strengths(names, given, in_users_form(problem, estimate))]
    return list(found.values())


def in_users_form(problem: Problem, strengths: dict[str, float]) -> Strengths:
    """Strengths in the form of the problem's `lambda_max()`."""
    return tuple(strengths.values()) if isinstance(problem, HierarchicalProblem) else strengths


def other_strengths(names: list[str], given: tuple[float, ...], implied: Strengths) -> Diagnosis:
    """Strengths that no named mistake accounts for."""
    values = implied.values() if isinstance(implied, dict) else implied
    changes = [
        f"{name} is {new / old:.4g} times the problem's" if old else f"{name} is not 0"
        for name, old, new in zip(names, given, values, strict=True)
        if f"{new:.4g}" != f"{old:.4g}"
    ]
    text = f"It fits the penalties {listed(implied)}: {'; '.join(changes) or 'nearly the right ones'}."
    return Diagnosis("other penalties", text, implied)


def _mistakes(problem: Problem, point: Point, best: Point) -> Iterator[Mistake]:
    yield from in_loss.constant_factors(problem)
    yield from in_penalties.other_orders(problem)
    yield from in_penalties.other_summand_weights(problem)
    yield from in_loss.other_rows(problem)
    yield from in_columns.other_intercepts(problem, point)
    yield from in_loss.other_losses(problem)
    yield from in_penalties.other_options(problem)
    yield from in_penalties.other_norms(problem)
    yield from in_layout.repairs(problem, point, best)
    yield from in_penalties.swapped_penalties(problem)
    yield from in_columns.standardised_columns(problem, point)


def _explains(mistake: Mistake, problem: Problem, point: Point, bracket: Bracket, tol: float) -> bool:
    point = mistake.point or point
    if mistake.problem is not None:
        return _solves(mistake.problem, point, bracket.point, tol)
    if not problem.objective_at(point) <= (1 + 2 * tol) * bracket.upper:
        return False
    return (
        Bounds(objective_of(certify_point(problem, point, None, tol)), bracket.interval).relative.high <= tol
    )


def _solves(problem: Problem, point: Point, rival: Point, tol: float) -> bool:
    """Whether the point is proven within `tol` of optimal. `rival` is a point that may well be better."""
    fitted = problem.design.fitted(point)
    objective = problem.loss_at(fitted) + problem.penalty_at(point)
    if not objective < np.inf:
        return False
    # Nearly every candidate falls without a solve, to a point nearby or to one step.
    if any(other * (1 + 2 * tol) < objective for other in _nearby_objectives(problem, point, fitted, rival)):
        return False
    if best_step(problem, point).gain > tol * objective:
        return False
    own = certify_point(problem, point, None, tol)
    if own.relative_gap <= tol and not own.exact_fit:
        return True
    method = methods_for(problem)[0]
    try:
        if quiet_solve(problem, method, tol=_ROUGH).objective * (1 + 2 * tol) < objective:
            return False
        solution = quiet_solve(
            problem,
            method,
            tol=accuracy_for(tol),
            **({"start": point, "max_iter": _MAX_ITER} if method == "fast" else {}),
        )
    except (SeparableError, SolverError, TooLargeError):
        return False
    return objective_of(own).high <= (1 + tol) * solution.lower_bound


def _nearby_objectives(problem: Problem, point: Point, fitted: Array, rival: Point) -> Iterator[float]:
    """The objective along the lines from the point to zero and to the rival, for one more product with X.

    Unlike a gradient step, these moves tell even where the columns are badly conditioned.
    """
    for factor in _RESCALINGS:
        rescaled = {name: factor * W for name, W in point.items()}
        yield problem.loss_at(factor * fitted) + problem.penalty_at(rescaled)
    way = {name: rival.get(name, W) - W for name, W in point.items()}
    change = problem.design.fitted(way)
    for share in _BLENDS:
        blend = {name: W + share * way[name] for name, W in point.items()}
        yield problem.loss_at(fitted + share * change) + problem.penalty_at(blend)


def _diagnose_zero(problem: Problem, point: Point, tol: float) -> list[Diagnosis]:
    """Zero is optimal for very many problems, so it is blamed on none of them."""
    correlations = problem.design.correlations(problem.dual_at(np.zeros(problem.n_rows)))
    levels = {name: problem.terms[name].dual_norm(correlations[name]) for name in problem.strengths}
    strengths = {name: max(level, problem.strengths[name]) for name, level in levels.items()}
    advice = "An averaged loss, an absolute threshold or an early exit can each do that."
    if levels and _solves(problem.replace(strengths=strengths), point, point, tol):
        needed = listed(in_users_form(problem, levels))
        description = f"It is all zero, which is optimal only for strengths of at least {needed}. {advice}"
        return [Diagnosis("all zero", description, in_users_form(problem, strengths))]
    return [Diagnosis("all zero", f"It is all zero. {advice}")]


def _estimates(problem: Problem, point: Point) -> Iterator[dict[str, float]]:
    """The strengths that the answer's optimality conditions point to, changing as few as possible first.

    For a term in use, the strength is ⟨−gradient, W⟩ over the norm of W. A term at zero allows any strength
    from its dual norm up.
    """
    correlations, estimates = problem.design.correlations(problem.dual_at(problem.design.fitted(point))), {}
    for name, term in problem.terms.items():
        if term.penalty is not None:
            scaled = term.scaled(point[name])
            negative_gradient = correlations[name] - 2 * term.ridge_column * term.scaled(scaled)
            largest = term.dual_norm(negative_gradient)
            average = float((negative_gradient * point[name]).sum() / (term.penalty.norm(scaled) or np.inf))
            estimate = average if average > _AGREEMENT * largest else largest
            estimates[name] = 0.0 if estimate < _NEGLIGIBLE_STRENGTH * term.strength < np.inf else estimate
    if all(map(np.isfinite, estimates.values())):
        for size in sorted({1, 2, len(estimates)} - {0}):
            for changed in combinations(estimates, size):
                yield problem.strengths | {name: estimates[name] for name in changed}
