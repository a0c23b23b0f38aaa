"""The facts behind the certificate, for the paper's model and for any sum of terms."""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.api import solve
from c2s_cvx.convex.certificate import certify
from c2s_cvx.convex.problem import Problem
from c2s_cvx.convex.solvers import apg
from c2s_cvx.penalties import L1, Nuclear
from c2s_cvx.testing.cases.models import Level, Model, TermPattern
from c2s_cvx.testing.cases.recipes import ProblemRecipe, random_weights
from c2s_cvx.testing.claims import cases, oracles
from c2s_cvx.testing.claims.cases import ALL_LOSSES, ALL_SMOOTH, any_problems, solve_certified
from c2s_cvx.testing.claims.claim import Comparison, claim

_SOURCE = "this package"
_ROUNDING_SHARE = 0.01  # of a gap, to which the certificate refines its charge for rounding
_SOLVED = 2e-8  # a solve's relative gap of 1e-8, and as much again for rounding
# The certificate has a branch for a norm that is not absolute, and few drawn models make it the binding one.
_LOW_RANK = ProblemRecipe(
    model=Model((TermPattern("shared", Nuclear(1.0), level=0, scales=True),), (Level(),)),
    rows=(6, 5, 7),
    fractions=(0.1,),
)
# Under a ridge ν is never shrunk, so only clipping keeps it admissible.
_UNSHRUNK = tuple(
    ProblemRecipe(
        model=Model((TermPattern("own", L1(1.0), level=0, ridge=True),), (Level(),)),
        rows=(6, 5, 7),
        fractions=(0.5,),
        loss=loss,
    )
    for loss in ALL_LOSSES
)


def _feasibility(problem: Problem, dual: Array) -> Iterator[Comparison]:
    yield Comparison("ν's distance from the admissible range", oracles.inadmissible(problem, dual), "=", 0, 1)
    # Rounding in Xᵀν is relative to this.
    reach = float(np.linalg.norm(problem.rows.dense()) * np.linalg.norm(dual))
    for name, distance in oracles.violations(problem, dual).items():
        yield Comparison(f"how far ν breaks the constraint of {name}", distance, "=", 0, reach)


@claim(
    "weak-duality",
    _SOURCE,
    "Any proposed ν is made feasible, and then objective − gap ≤ its dual value ≤ the optimum.",
    any_problems,
    losses=ALL_LOSSES,
    share=0.5,
    stored=(_LOW_RANK, *_UNSHRUNK),
)
def weak_duality(recipe: ProblemRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    solution = solve_certified(problem)
    point = random_weights(problem, recipe.seed + 1)
    noise = cases.generator(recipe).standard_normal(problem.n_rows) * np.abs(solution.dual).max()
    for proposal in (None, 1.5 * solution.dual, solution.dual + 0.1 * noise):
        certificate = certify(problem, point, proposal)
        value = oracles.dual_value(problem, certificate.dual)
        scale = certificate.objective
        yield from _feasibility(problem, certificate.dual)
        yield Comparison("the lower bound", certificate.lower_bound, "<=", value, scale)
        # The gap includes a charge for rounding, which the certificate refines until it is this small.
        yield Comparison("the gap", certificate.gap, "<=", (scale - value) / (1 - _ROUNDING_SHARE), scale)
        yield Comparison("the dual value", value, "<=", solution.objective, scale)


@claim(
    "strong-duality",
    _SOURCE,
    "At the optimum, a feasible ν has the objective as its dual value.",
    any_problems,
    losses=ALL_LOSSES,
    share=0.5,
)
def strong_duality(recipe: ProblemRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    solution = solve_certified(problem)
    yield from _feasibility(problem, solution.dual)
    value = oracles.dual_value(problem, solution.dual)
    yield Comparison("the dual value", value, "=", problem.objective(solution), tolerance=_SOLVED)


@claim(
    "gap-bounds-error",
    _SOURCE,
    "The gap is at least the distance from CVXPY's optimum, and with the optimal ν it is that distance.",
    any_problems,
    losses=ALL_LOSSES,
    share=0.25,
)
def gap_bounds_error(recipe: ProblemRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    solution = solve(problem, method="cvxpy")
    direction = random_weights(problem, recipe.seed + 1)
    for length in (1.0, 1e-2, 1e-4):
        point = {name: W + length * direction[name] for name, W in solution.coefficients.items()}
        own = certify(problem, point)
        sharp = certify(problem, point, solution.dual)
        error = own.objective - solution.objective
        yield Comparison("the true error", error, "<=", own.gap, own.objective)
        yield Comparison(
            "the true error, against the sharp gap", error, "=", sharp.gap, own.objective, _SOLVED
        )


@claim(
    "lambda-max",
    _SOURCE,
    "If no weight is free, zero is optimal exactly when every strength is at least its lambda_max.",
    cases.any_terms(free_terms=False),
    losses=ALL_SMOOTH,
    share=0.5,
)
def lambda_max(recipe: ProblemRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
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
    in_use = sum(map(np.count_nonzero, solve(problem.replace(strengths=above)).coefficients.values()))
    yield Comparison("whether a step leaves zero at lambda_max", leaves_zero(above), "=", 0)
    yield Comparison("weights in use at lambda_max", in_use, "=", 0)
    for name in filter(levels.get, levels):
        below = above | {name: levels[name] * (1 - 1e-6)}
        yield Comparison(f"whether a step leaves zero just below it in {name}", leaves_zero(below), "=", 1)
