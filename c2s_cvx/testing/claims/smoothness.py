"""Yang et al. on the objective and on Algorithm 1."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import cvxpy as cp
import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.api import solve
from c2s_cvx.convex.solvers import apg
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe
from c2s_cvx.testing.claims import cases
from c2s_cvx.testing.claims.cases import JoinedProblem, joined, paper_claim
from c2s_cvx.testing.claims.claim import Comparison, Erratum, chord
from c2s_cvx.testing.claims.laws import is_minimiser
from c2s_cvx.testing.claims.oracles import hessian_spectrum

_ONE_TASK = HierarchicalRecipe(rows=((4,),))  # here the three blocks overlap fully, and L = 6σ₁²
_ILL_CONDITIONED = HierarchicalRecipe(
    rows=((6,),), features=2, design="correlated", orders=0.7, fractions=(0, 0, 0)
)
_ITERATIONS = 60  # by then plain gradient steps have broken the accelerated bound


_loss_claim = partial(paper_claim, cases=cases.WEIGHTED, losses=("squared", "logistic"))


def _proximal_step(problem: JoinedProblem, W: Array, rho: float) -> Array:
    """Eqs. 10–12 from this reference point."""
    point = problem.point(W)
    return joined(apg.proximal_step(problem, point, problem.gradient(point), rho))


def _majorised(problem: JoinedProblem, W: Array, step: Array, rho: float, surplus: float = 0.0) -> Comparison:
    """Eq. 6 for a step from W."""
    before = problem.loss_of(W)
    after = problem.loss_of(W + step)
    model = before + np.vdot(problem.slope(W) + rho / 2 * step, step) + surplus
    return Comparison("the loss", after, "<=", model, max(before, after))


@_loss_claim(
    "convexity",
    "Yang, Prop. 1",
    "The objective is jointly convex in θ, P and U.",
    cases=cases.EXTENDED,
)
def convexity(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    end = problem.draw(random)
    for start in (problem.draw(random), 0 * end):  # a norm is linear from zero
        yield chord("the loss between two points", problem.loss_of, start, end, random.random())
        yield chord("the penalty between two points", problem.penalty, start, end, random.random())


@_loss_claim(
    "gradient",
    "Yang, Eq. 17",
    "The gradient in each block matches a central difference.",
)
def gradient(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    W = problem.draw(random)
    size = np.abs([problem.y, problem.fitted(W)]).max() or 1.0
    length = 1e-5 * size / (abs(problem.X).max() or 1.0)
    scale = 1e-5 * size**2 * problem.smooth_loss.max_curvature * problem.row_weights.sum()
    for block, name in enumerate("θPU"):
        step = 0 * W
        columns = problem.split(step)[block]
        columns += random.normal(0, length, columns.shape)
        rise = problem.loss_of(W + step) - problem.loss_of(W - step)
        yield Comparison(
            f"the loss's change along {name}", rise, "=", 2 * np.vdot(problem.slope(W), step), scale, 1e-7
        )


@_loss_claim(
    "lipschitz",
    "Yang, Prop. 2",
    "The gradient is Lipschitz with ρ = 6·n_u·√(n_u + n_a + 1)·max σ₁²; for the logistic loss, ρ/8.",
    stored=(_ONE_TASK,),
)
def lipschitz(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    V, W = problem.draw(random, 0.0), problem.draw(random, 0.0)
    change = float(np.linalg.norm(problem.slope(V) - problem.slope(W)))
    exact = hessian_spectrum(problem)[0][0]
    yield Comparison("the gradient's change", change, "<=", exact * np.linalg.norm(V - W))
    yield Comparison("the exact constant", exact, "<=", problem.lipschitz("paper"))


@_loss_claim(
    "lipschitz-tight",
    "this package",
    "The exact constant L is the Hessian's norm at zero, and the tight bound lies between L and 3L.",
    stored=(_ONE_TASK,),
)
def lipschitz_tight(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    exact = hessian_spectrum(problem)[0][0]
    tight = problem.lipschitz("tight")
    yield Comparison("the dense Hessian's norm", exact, "=", problem.lipschitz("exact"))
    yield Comparison("the exact constant", exact, "<=", tight)
    yield Comparison("the tight bound", tight, "<=", 3 * exact)


def _printed_equation_6() -> Comparison:
    problem = cases.one_attribute([[1.0]], [0.0])
    W = np.array([[1.0, 0, 0]])
    # ΔW is Δθ = −0.1, where ΔU is 0.
    return _majorised(problem, W, -0.1 * W, problem.lipschitz("paper"), surplus=-0.1 * problem.slope(W)[0, 2])


@_loss_claim(
    "majorisation",
    "Yang, Eq. 6",
    "With ∇_U paired with ΔU, the quadratic model lies above the loss for every ρ ≥ L.",
    erratum=Erratum(
        "∇_U is paired with ΔW.",
        "X = 1, y = 0, from θ = 1 to θ = 0.9, with ρ of Prop. 2.",
        _printed_equation_6,
        kind="misprint",
        cause="The step of Eq. 9 pairs it with ΔU.",
    ),
)
def majorisation(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    rho = problem.lipschitz("exact")
    step = problem.draw(random, 0.0)
    steepest = 0.1 * np.linalg.norm(step) * hessian_spectrum(problem)[1][0]
    yield _majorised(problem, problem.draw(random), step, rho)
    yield _majorised(problem, 0 * step, steepest, rho)


@paper_claim(
    "proximal-steps",
    "Yang, Eqs. 7-12",
    "Eqs. 10–12 give the minimisers that CVXPY finds for Eqs. 7–9.",
)
def proximal_steps(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    start = problem.draw(random)
    rho = problem.lipschitz("tight") or 1.0
    target = start - problem.slope(start) / rho
    unit = abs(target).max() or 1.0
    W = cp.Variable(target.shape)
    theta, P, U = problem.split(W)
    norms = cp.hstack([cp.norm1(theta), cp.mixed_norm(P), cp.mixed_norm(U.T)])
    objective = cp.sum_squares(W - target / unit) / 2 + norms @ np.divide(problem.lambdas, rho * unit)
    yield from is_minimiser(_proximal_step(problem, start, rho) / unit, W, objective, tolerance=1e-9)


def _printed_line_search() -> Comparison:
    problem = cases.one_attribute([[2.0]], [2.0], (1, 4, 4))
    start = np.array([[-1.0, 1, 1]])
    rho = 1.0
    first = _proximal_step(problem, start, rho)
    while not _majorised(problem, start, first - start, rho).holds:
        rho *= 2
    reached = problem.objective(_proximal_step(problem, start, rho))
    return Comparison("the objective after one step", reached, "<=", problem.objective(start))


@_loss_claim(
    "rate",
    "Yang, Algorithm 1",
    "With the candidate recomputed for each trial ρ, F_k − F* ≤ 2·max(ηL, ρ0)·‖W0 − W*‖²/(k + 1)².",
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
def rate(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    growth = 1.1
    solution = solve(problem)
    best = joined(solution.coefficients)
    far = problem.draw(random, 0.0)
    values, vectors = hessian_spectrum(problem)
    L = values[0] or 1.0
    # Plain gradient steps break the bound from a start along this eigenvector; accelerated ones must not.
    slowest = vectors[abs(values - L / (2 * _ITERATIONS)).argmin()] * (far != 0)
    for start, rho in ((far, L / 30), (best + np.linalg.norm(far) * slowest, L)):
        iterates = apg.ProximalGradient(rho=rho, growth=growth).iterates(problem, problem.point(start))
        constant = 2 * max(growth * L, rho) * np.square(start - best).sum()
        scale = problem.objective(start)
        for k, (_, value) in enumerate(islice(iterates, _ITERATIONS), 1):
            bound = constant / (k + 1) ** 2 + solution.gap
            yield Comparison(
                f"F_k − F* at k = {k}", value - solution.objective, "<=", bound, max(bound, scale)
            )


@paper_claim(
    "redundancy",
    "this package",
    "θ is redundant if λ1 ≥ √n_a·λ2 or λ1 ≥ n_u·λ3, and P if λ2 ≥ ñ·λ3: a finer block is no dearer.",
)
def redundancy(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    W = problem.draw(random)
    theta, P, U = problem.split(W)
    users = np.bincount(problem.task_attribute)
    for what, lambdas, other in (
        ("θ moved into P", (len(users) ** 0.5, 1, 1), (0 * theta, P + theta, U)),
        ("θ moved into U", (users.sum(), 1, 1), (0 * theta, P, U + theta)),
        ("P moved into U", (1, np.linalg.norm(users), 1), (theta, 0 * P, U + P[:, problem.task_attribute])),
    ):
        penalty = problem.replace(lambdas=lambdas).penalty
        yield Comparison(f"the penalty with {what}", penalty(np.hstack(other)), "<=", penalty(W))
