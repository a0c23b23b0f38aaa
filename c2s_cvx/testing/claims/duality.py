"""The facts behind the hierarchical certificate."""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.api import solve
from c2s_cvx.convex.certificate import certify
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe, random_point
from c2s_cvx.testing.claims import cases
from c2s_cvx.testing.claims.cases import EXTENDED, PAPER, SMOOTH, moved
from c2s_cvx.testing.claims.claim import Comparison, claim
from c2s_cvx.testing.claims.oracles import dual_constraints, dual_objective, flat

_SOURCE = "this package"


def _feasibility(problem: HierarchicalProblem, dual: Array) -> Iterator[Comparison]:
    # Rounding in Xᵀν is relative to this. Where the fit is exact, ν is itself only rounding in y.
    reach = float(np.linalg.norm(problem.X) * (np.linalg.norm(dual) + 1e-6 * np.linalg.norm(problem.y)))
    for name, (pulls, strength, ridges) in zip("θPU", dual_constraints(problem, dual), strict=True):
        yield Comparison(f"ν's largest pull on {name}", (pulls * (ridges == 0)).max(), "<=", strength, reach)


@claim(
    "weak-duality",
    _SOURCE,
    "Any proposed ν is made feasible, and its dual value, objective − gap, is at most the optimum.",
    EXTENDED,
    losses=SMOOTH,
)
def weak_duality(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    solution, point = solve(problem), random_point(problem, recipe.seed + 1)
    noise = cases.generator(recipe).standard_normal(problem.n_rows) * np.abs(solution.dual).max()
    for proposal in (None, 1.5 * solution.dual, solution.dual + 0.1 * noise):
        certificate = certify(problem, point, proposal)
        value, scale = dual_objective(problem, certificate.dual), certificate.objective
        yield from _feasibility(problem, certificate.dual)
        yield Comparison("the dual value", value, "=", certificate.lower_bound, scale)
        yield Comparison("the lower bound", certificate.lower_bound, "<=", solution.objective, scale)


@claim(
    "strong-duality",
    _SOURCE,
    "At the optimum, a feasible ν has the objective as its dual value.",
    EXTENDED,
    losses=SMOOTH,
)
def strong_duality(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    solution = solve(problem)
    scale = max(solution.objective, 1e-6 * problem.objective(*problem.zeros()))
    yield from _feasibility(problem, solution.dual)
    value = dual_objective(problem, solution.dual)
    yield Comparison("the dual value", value, "=", problem.objective(*problem.blocks(solution)), scale, 2e-8)


@claim(
    "gap-bounds-error",
    _SOURCE,
    "The gap is at least the distance from CVXPY's optimum, and with the optimal ν it is that distance.",
    EXTENDED,
    losses=SMOOTH,
    share=0.5,
)
def gap_bounds_error(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    solution, direction = solve(problem, method="cvxpy"), random_point(problem, recipe.seed + 1)
    for length in (1.0, 1e-2, 1e-4):
        point = moved(problem.blocks(solution), direction, length)
        own, sharp = certify(problem, point), certify(problem, point, solution.dual)
        error = own.objective - solution.objective
        scale = max(own.objective, 1e-6 * problem.objective(*problem.zeros()))
        yield Comparison("the true error", error, "<=", own.gap, scale)
        yield Comparison("the true error, against the sharp gap", error, "=", sharp.gap, scale, 2e-8)


@claim(
    "lambda-max",
    _SOURCE,
    "Zero is optimal if and only if all three λ are at least lambda_max.",
    EXTENDED,
    losses=SMOOTH,
)
def lambda_max(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    tops, zero = np.array(problem.lambda_max()), problem.zeros()
    pull = moved(zero, problem.gradient(*zero), -1)

    def leaves_zero(lambdas: Array) -> bool:
        """A point is optimal exactly when a proximal gradient step leaves it where it is."""
        return bool(flat(cases.proximal_step(problem.replace(lambdas=lambdas), zero, pull, 1.0)).any())

    above = np.maximum(tops * (1 + 1e-9), 1e-100)  # a λ2 of 0 would rule out some ridges
    yield Comparison("whether a step leaves zero at lambda_max", leaves_zero(above), "=", 0)
    yield Comparison(
        "groups in use at lambda_max", sum(solve(problem.replace(lambdas=above)).nonzeros), "=", 0
    )
    for block in np.flatnonzero(tops):
        below = above * (1 - 1e-6 * np.eye(3)[block])
        yield Comparison(
            f"whether a step leaves zero just below it in λ{block + 1}", leaves_zero(below), "=", 1
        )


@claim(
    "redundancy",
    _SOURCE,
    "θ is redundant if λ1 ≥ √n_a·λ2 or λ1 ≥ n_u·λ3, and P if λ2 ≥ ñ·λ3: a finer block is no dearer.",
    PAPER,
)
def redundancy(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    theta, P, U = point = random_point(problem, recipe.seed + 1)
    users = np.bincount(problem.task_attribute)
    for what, lambdas, other in (
        ("θ moved into P", (len(users) ** 0.5, 1, 1), (0 * theta, P + theta[:, None], U)),
        ("θ moved into U", (users.sum(), 1, 1), (0 * theta, P, U + theta[:, None])),
        ("P moved into U", (1, np.linalg.norm(users), 1), (theta, 0 * P, U + P[:, problem.task_attribute])),
    ):
        penalty = problem.replace(lambdas=lambdas).penalty
        yield Comparison(f"the penalty with {what}", penalty(*other), "<=", penalty(*point))
