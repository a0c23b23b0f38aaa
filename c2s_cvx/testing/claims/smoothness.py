"""Yang et al. on the objective and on Algorithm 1."""

import itertools
from collections.abc import Iterator

import cvxpy as cp
import numpy as np

from c2s_cvx.api import solve
from c2s_cvx.convex.paper.problem import Blocks, HierarchicalProblem, as_blocks, as_point
from c2s_cvx.convex.solvers import apg
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe, random_point
from c2s_cvx.testing.claims import cases
from c2s_cvx.testing.claims.cases import EXTENDED, PAPER, SQUARED_AND_LOGISTIC, WEIGHTED, moved
from c2s_cvx.testing.claims.claim import Comparison, Erratum, claim
from c2s_cvx.testing.claims.laws import is_minimiser
from c2s_cvx.testing.claims.oracles import flat, groups, hessian_spectrum, unflat

_ONE_TASK = HierarchicalRecipe(rows=((4,),))  # here the three blocks overlap fully, and L = 6σ₁²
_ILL_CONDITIONED = HierarchicalRecipe(
    rows=((6,),), features=2, design="correlated", orders=0.7, fractions=(0, 0, 0)
)
_ITERATIONS = 60  # by then plain gradient steps have broken the accelerated bound


def _loss(problem: HierarchicalProblem, point: Blocks) -> float:
    return problem.loss_at(problem.fitted(*point))


def _proximal_step(problem: HierarchicalProblem, point: Blocks, rho: float) -> Blocks:
    """Eqs. 10–12 from this reference point."""
    return as_blocks(apg.proximal_step(problem, as_point(point), problem.gradient(as_point(point)), rho))


def _tangent(problem: HierarchicalProblem, reference: Blocks, step: Blocks, rho: float) -> float:
    """The right side of Eq. 6 at reference + step."""
    slope = flat(problem.gradient(*reference))
    vector = flat(step)
    return _loss(problem, reference) + float(slope @ vector + rho / 2 * vector @ vector)


@claim(
    "convexity",
    "Yang, Prop. 1",
    "The objective is jointly convex in θ, P and U.",
    EXTENDED,
    losses=SQUARED_AND_LOGISTIC,
)
def convexity(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    share = cases.generator(recipe).random()
    end = random_point(problem, recipe.seed + 1)
    for start in (random_point(problem, recipe.seed + 2), problem.zeros()):  # a norm is linear from zero
        between = moved(start, moved(end, start, -1), share)
        for what, values in (
            ("loss", [_loss(problem, point) for point in (start, between, end)]),
            ("penalty", [problem.penalty(*point) for point in (start, between, end)]),
        ):
            chord = (1 - share) * values[0] + share * values[2]
            yield Comparison(f"the {what} between two points", values[1], "<=", chord)


@claim(
    "gradient",
    "Yang, Eq. 17",
    "The gradient in each block matches a central difference.",
    WEIGHTED,
    losses=SQUARED_AND_LOGISTIC,
)
def gradient(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    random = cases.generator(recipe)
    point = random_point(problem, recipe.seed + 1)
    size = max(np.abs(problem.y).max(), np.abs(problem.fitted(*point)).max()) or 1.0
    bend = problem.smooth_loss.max_curvature * problem.weighted(np.ones(problem.n_rows)).sum()
    for block, (name, slope) in enumerate(zip(("θ", "P", "U"), problem.gradient(*point), strict=True)):
        direction = problem.zeros()
        direction[block][...] = random.standard_normal(slope.shape)
        step = 1e-5 * size / (np.abs(problem.X).max() or 1.0)
        rise = _loss(problem, moved(point, direction, step)) - _loss(problem, moved(point, direction, -step))
        predicted = 2 * step * (slope * direction[block]).sum()
        yield Comparison(f"the loss's change along {name}", rise, "=", predicted, 1e-5 * bend * size**2, 1e-7)


@claim(
    "lipschitz",
    "Yang, Prop. 2",
    "The gradient is Lipschitz with ρ = 6·n_u·√(n_u + n_a + 1)·max σ₁²; for the logistic loss, ρ/8.",
    WEIGHTED,
    losses=SQUARED_AND_LOGISTIC,
    stored=(_ONE_TASK,),
)
def lipschitz(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    first, second = (random_point(problem, recipe.seed + offset, 0.0) for offset in (1, 2))
    change = float(np.linalg.norm(flat(problem.gradient(*first)) - flat(problem.gradient(*second))))
    exact = hessian_spectrum(problem)[0][0]
    yield Comparison(
        "the gradient's change", change, "<=", exact * np.linalg.norm(flat(first) - flat(second))
    )
    yield Comparison("the exact constant", exact, "<=", problem.lipschitz("paper"))


@claim(
    "lipschitz-tight",
    "this package",
    "The exact constant L is the Hessian's norm at zero, and the tight bound lies between L and 3L.",
    WEIGHTED,
    losses=SQUARED_AND_LOGISTIC,
    stored=(_ONE_TASK,),
)
def lipschitz_tight(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    exact = hessian_spectrum(problem)[0][0]
    tight = problem.lipschitz("tight")
    yield Comparison("the dense Hessian's norm", exact, "=", problem.lipschitz("exact"))
    yield Comparison("the exact constant", exact, "<=", tight)
    yield Comparison("the tight bound", tight, "<=", 3 * exact)


def _printed_equation_6() -> Comparison:
    problem = cases.one_attribute([[1.0]], [0.0], (1, 1, 1))
    reference = unflat(problem, np.array([1.0, 0, 0]))
    step = unflat(problem, np.array([-0.1, 0, 0]))
    surplus = problem.gradient(*reference)[2].item() * (problem.task_weights(*step) - step[2]).item()
    printed = _tangent(problem, reference, step, problem.lipschitz("paper")) + surplus
    return Comparison("the loss", _loss(problem, moved(reference, step)), "<=", printed)


@claim(
    "majorisation",
    "Yang, Eq. 6",
    "With ∇_U paired with ΔU, the quadratic model lies above the loss for every ρ ≥ L.",
    WEIGHTED,
    losses=SQUARED_AND_LOGISTIC,
    erratum=Erratum(
        "∇_U is paired with ΔW.",
        "X = 1, y = 0, from θ = 1 to θ = 0.9, with ρ of Prop. 2.",
        _printed_equation_6,
        kind="misprint",
        cause="The step of Eq. 9 pairs it with ΔU.",
    ),
)
def majorisation(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    rho = problem.lipschitz("exact")
    step = random_point(problem, recipe.seed + 1, 0.0)
    steepest = unflat(problem, 0.1 * np.linalg.norm(flat(step)) * hessian_spectrum(problem)[1][0])
    for reference, along in ((random_point(problem, recipe.seed + 2), step), (problem.zeros(), steepest)):
        reached = _loss(problem, moved(reference, along))
        model = _tangent(problem, reference, along, rho)
        yield Comparison("the loss", reached, "<=", model, max(reached, _loss(problem, reference)))


@claim(
    "proximal-steps",
    "Yang, Eqs. 7-12",
    "Eqs. 10–12 give the minimisers that CVXPY finds for Eqs. 7–9.",
    PAPER,
)
def proximal_steps(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    point = random_point(problem, recipe.seed + 1)
    rho = problem.lipschitz("tight") or 1.0
    target = flat(point) - flat(problem.gradient(*point)) / rho
    unit = np.abs(target).max() or 1.0
    W = cp.Variable(target.size)
    penalties = [sum(cp.norm(W[group]) for group in block) for block in groups(problem)]
    objective = cp.sum_squares(W - target / unit) / 2 + cp.hstack(penalties) @ np.divide(
        problem.lambdas, rho * unit
    )
    yield from is_minimiser(flat(_proximal_step(problem, point, rho)) / unit, W, objective, tolerance=1e-9)


def _printed_line_search() -> Comparison:
    problem = cases.one_attribute([[2.0]], [2.0], (1, 4, 4))
    start = unflat(problem, np.array([-1.0, 1, 1]))
    rho = 1.0
    first = _proximal_step(problem, start, rho)
    while _loss(problem, first) > _tangent(problem, start, moved(first, start, -1), rho):
        rho *= 2
    reached = problem.objective(*_proximal_step(problem, start, rho))
    return Comparison("the objective after one step", reached, "<=", problem.objective(*start))


@claim(
    "rate",
    "Yang, Algorithm 1",
    "With the candidate recomputed for each trial ρ, F_k − F* ≤ 2·max(ηL, ρ0)·‖W0 − W*‖²/(k + 1)².",
    WEIGHTED,
    losses=SQUARED_AND_LOGISTIC,
    share=0.5,
    stored=(_ILL_CONDITIONED,),
    erratum=Erratum(
        "Line 5 raises ρ until Eq. 6 holds at W^k, the candidate of line 4; line 7 updates W^k again.",
        "X = y = 2, λ = (1, 4, 4), ρ0 = 1, η = 2, from (θ, p, u) = (−1, 1, 1).",
        _printed_line_search,
        kind="misprint",
        cause="The text describes majorisation-minimisation, which tests the step that it takes.",
    ),
)
def rate(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    growth = 1.1
    solution = solve(problem)
    (values, vectors) = hessian_spectrum(problem)
    best = problem.blocks(solution)
    far = random_point(problem, recipe.seed + 1, 0.0)
    L = values[0] or 1.0
    # Plain gradient steps break the bound from a start along this eigenvector; accelerated ones must not.
    slowest = vectors[np.abs(values - L / (2 * _ITERATIONS)).argmin()] * (flat(far) != 0)
    for start, rho in (
        (far, L / 30),
        (moved(best, unflat(problem, slowest), float(np.linalg.norm(flat(far)))), L),
    ):
        iterates = apg.ProximalGradient(rho=rho, growth=growth).iterates(problem, as_point(start))
        excess = (
            np.array([value for _, value in itertools.islice(iterates, _ITERATIONS)]) - solution.objective
        )
        constant = 2 * max(growth * L, rho) * np.square(flat(start) - flat(best)).sum()
        bounds = constant / np.arange(2, _ITERATIONS + 2) ** 2 + solution.gap
        k = (excess - bounds).argmax()
        yield Comparison(
            f"F_k − F* at k = {k + 1}", excess[k], "<=", bounds[k], max(bounds[k], problem.objective(*start))
        )


@claim(
    "redundancy",
    "this package",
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
