"""The facts behind the certificate, for the paper's model and for any sum of terms."""

from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from c2s_cvx._support.validation import Array
from c2s_cvx.api import solve
from c2s_cvx.convex.certificate import certify
from c2s_cvx.convex.problem import Problem
from c2s_cvx.convex.solvers import apg
from c2s_cvx.losses import LOSSES, SMOOTH_LOSSES
from c2s_cvx.penalties import L1, Nuclear, Penalty
from c2s_cvx.testing.cases.models import Level, Model, TermPattern
from c2s_cvx.testing.cases.recipes import ProblemRecipe, random_weights
from c2s_cvx.testing.claims import cases, oracles
from c2s_cvx.testing.claims.cases import solve_certified
from c2s_cvx.testing.claims.claim import Comparison, claim, worst_entry

_ROUNDING_SHARE = 0.01  # of a gap, to which the certificate refines its charge for rounding
_SOLVED = 2e-8  # a solve's relative gap of 1e-8, and as much again for rounding


def _one_term(penalty: Penalty, fraction: float, loss: str = "squared", **switches: Any) -> ProblemRecipe:
    model = Model((TermPattern("own", penalty, level=0, **switches),), (Level(),))
    return ProblemRecipe(model=model, rows=(6, 5, 7), fractions=(fraction,), loss=loss)


def _any_problems(loss: str) -> SearchStrategy[Any]:
    """Any model, or the paper's own, which has a solver to itself."""
    return cases.any_terms()(loss) | cases.EXTENDED(loss)


_claim = partial(claim, cases.on_recipe, cases=_any_problems, losses=tuple(LOSSES), share=0.5)


def _dual_value(problem: Problem, dual: Array) -> Generator[Comparison, None, float]:
    """Require ν to be feasible, and return minus the conjugates of the loss and of the ridges there."""
    loss = oracles.formulas(problem.loss_function, problem.y)
    nearest = np.clip(problem.unweighted(dual), loss.lowest, loss.highest)
    yield worst_entry(
        "ν, against the nearest admissible", dual, "=", problem.weighted(nearest), abs(dual).max()
    )
    value = problem.total(loss.dual_value(nearest))
    # Rounding in Xᵀν is relative to this.
    reach: Any = np.linalg.norm(problem.rows.dense()) * np.linalg.norm(dual)
    for (name, term), Z in zip(problem.terms.items(), oracles.design(problem), strict=True):
        for ridge in np.unique(term.ridge):
            distance = oracles.distance(term, Z @ dual, ridge)
            if ridge:
                value -= distance**2 / (4 * ridge)
            else:
                yield Comparison(f"how far ν breaks the constraint of {name}", distance, "=", 0, reach)
    return value


@_claim(
    "weak-duality",
    "this package",
    "Any proposed ν is made feasible, and then objective − gap ≤ its dual value ≤ the optimum.",
    stored=(
        # Few drawn models make a norm that is not absolute the binding one.
        _one_term(Nuclear(1.0), 0.1, scales=True),
        # Under a ridge ν is never shrunk, so only clipping keeps it admissible.
        *(_one_term(L1(1.0), 0.5, loss, ridge=True) for loss in LOSSES),
    ),
)
def weak_duality(problem: Problem, random: np.random.Generator) -> Iterator[Comparison]:
    solution = solve_certified(problem)
    point = random_weights(problem, random)
    noise = random.standard_normal(problem.n_rows) * np.abs(solution.dual).max()
    for proposal in (None, 1.5 * solution.dual, solution.dual + 0.1 * noise):
        certificate = certify(problem, point, proposal)
        value = yield from _dual_value(problem, certificate.dual)
        scale = certificate.objective
        yield Comparison("the lower bound", certificate.lower_bound, "<=", value, scale)
        # The gap includes a charge for rounding, which the certificate refines until it is this small.
        yield Comparison("the gap", certificate.gap, "<=", (scale - value) / (1 - _ROUNDING_SHARE), scale)
        yield Comparison("the dual value", value, "<=", solution.objective, scale)


@_claim(
    "strong-duality",
    "this package",
    "At the optimum, a feasible ν has the objective as its dual value.",
)
def strong_duality(problem: Problem, random: np.random.Generator) -> Iterator[Comparison]:
    solution = solve_certified(problem)
    value = yield from _dual_value(problem, solution.dual)
    yield Comparison("the dual value", value, "=", problem.objective(solution), tolerance=_SOLVED)


@_claim(
    "gap-bounds-error",
    "this package",
    "The gap is at least the distance from CVXPY's optimum, and with the optimal ν it is that distance.",
    share=0.25,
)
def gap_bounds_error(problem: Problem, random: np.random.Generator) -> Iterator[Comparison]:
    solution = solve(problem, method="cvxpy")
    direction = random_weights(problem, random)
    for length in (1.0, 1e-2, 1e-4):
        point = {name: W + length * direction[name] for name, W in solution.coefficients.items()}
        own = certify(problem, point)
        sharp = certify(problem, point, solution.dual)
        error = own.objective - solution.objective
        yield Comparison("the true error", error, "<=", own.gap, own.objective)
        yield Comparison(
            "the true error, against the sharp gap", error, "=", sharp.gap, own.objective, _SOLVED
        )


@_claim(
    "lambda-max",
    "this package",
    "If no weight is free, zero is optimal exactly when every strength is at least its lambda_max.",
    cases=cases.any_terms(free_terms=False),
    losses=tuple(SMOOTH_LOSSES),
)
def lambda_max(problem: Problem, random: np.random.Generator) -> Iterator[Comparison]:
    if not problem.strengths:
        return
    problem = problem.with_terms({name: problem.terms[name] for name in problem.strengths})
    levels = problem.lambda_max()
    zero = problem.zero_point()
    gradient = problem.gradient(zero)

    def leaves_zero(strengths: dict[str, float]) -> bool:
        """A point is optimal exactly when a proximal gradient step leaves it where it is."""
        step = apg.proximal_step(problem.replace(strengths=strengths), zero, gradient, 1.0)
        return any(W.any() for W in step.values())

    above = {name: level * (1 + 1e-9) or 1.0 for name, level in levels.items()}
    yield Comparison("whether a step leaves zero at lambda_max", leaves_zero(above), "=", 0)
    for name in filter(levels.get, levels):
        below = above | {name: levels[name] * (1 - 1e-6)}
        yield Comparison(f"whether a step leaves zero just below it in {name}", leaves_zero(below), "=", 1)
