"""SPLIT's convex subproblems, and the alternation between them."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.api import solve
from c2s_cvx.losses import Hinge
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases.recipes import random_point, random_subproblem
from c2s_cvx.testing.claims import cases, laws
from c2s_cvx.testing.claims.cases import ALL_OF_SPLIT, SQUARED, solve_certified
from c2s_cvx.testing.claims.claim import Comparison, Erratum, chord, claim

_claim = partial(claim, cases.on_recipe, cases=cases.split(), losses=ALL_OF_SPLIT, share=0.5)


@_claim(
    "split-convexity",
    "SPLIT, Eqs. 27, 29",
    "Eq. 1 is convex in each of A, B and H.",
)
def convexity(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    point = random_point(problem, random)._asdict()

    def objective(name: str, x: Array) -> float:
        return problem.objective(point | {name: x})

    for name, end in random_point(problem, random)._asdict().items():
        for start in (point[name], 0 * end):
            yield chord(f"Eq. 1 between two {name}", partial(objective, name), start, end, random.random())


def _printed_smoothness() -> Comparison:
    slopes = Hinge().dual(np.ones(2), 1 + np.array([-1e-12, 1e-12]))
    return Comparison("the slope's jump", np.ptp(slopes), "<=", 1e-6)


@_claim(
    "split-smoothness",
    "SPLIT, below Eq. 27",
    "The squared and logistic losses are smooth, with constants 2 and 1/4. The hinge has only subgradients.",
    erratum=Erratum(
        "A convex and smooth loss function, like squared loss, hinge loss and logistic loss.",
        "Margins of 1 − 1e-12 and 1 + 1e-12.",
        _printed_smoothness,
        cause="The hinge has a kink.",
    ),
)
def smoothness(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    return laws.smoothness(problem.loss, random)


@_claim(
    "split-duality",
    "this package",
    "In each of A, B and H, the gap from any ν is at least the true error, and the optimal ν's equals it.",
    share=0.25,
)
def duality(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    for name, x in random_point(problem, random)._asdict().items():
        block = random_subproblem(problem, name, random)
        solution = solve_certified(block)
        for point in (x, 0.99 * solution.x + 0.01 * x):
            value = block.objective(point)
            error = value - solution.objective
            scale = max(value, 1e-6 * problem.null_objective)
            for dual in (
                None,
                1.5 * solution.dual,
                solution.dual * random.lognormal(0, 0.1, len(solution.dual)),
            ):
                yield Comparison(f"the true error in {name}", error, "<=", block.gap(point, dual), scale)
            sharp = block.gap(point, solution.dual)
            yield Comparison(
                f"the true error in {name}, against the sharp gap", error, "=", sharp, scale, 2e-8
            )


@_claim(
    "split-closed-form-H",
    "SPLIT, Eq. 29",
    "h_t = (MᵀM + ηI)⁻¹Mᵀy_t with M = X_t·W/V is the H that CVXPY and the fast method find.",
    losses=SQUARED,
)
def closed_form_H(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    A, B, _ = random_point(problem, random, 0.15)
    block = problem.subproblem("H", A=A, B=B)
    W = problem.penalty.combine(A, B) / problem.n_views
    ridge = problem.eta * np.eye(problem.n_topics)
    designs = (X @ W for X in problem.Xs)
    columns = [np.linalg.solve(M.T @ M + ridge, y @ M) for M, y in zip(designs, problem.ys, strict=True)]
    closed = block.objective(np.transpose(columns))
    for method in ("cvxpy", "fast"):
        yield Comparison(
            f"the objective by {method}", solve(block, method).objective, "=", closed, tolerance=2e-8
        )


def algorithm_1(
    problem: SplitProblem, A: Array, B: Array, H: Array, as_printed: bool
) -> Iterator[tuple[Array, Array, Array]]:
    """(A, B, H) after each of the steps in A, B and H, without end."""
    penalty = problem.penalty
    while True:
        A = solve_certified(problem.subproblem("A", B=B, H=H), A).x
        yield A, B, H
        if as_printed:
            B = (problem.lambda1 / problem.lambda2 * penalty.masses(A)) ** (1 / problem.q)
        else:
            A, B = penalty.factor(A * penalty.expand(B))
        yield A, B, H
        H = solve_certified(problem.subproblem("H", A=A, B=B)).x
        yield A, B, H


def _printed_algorithm_1() -> Comparison:
    problem = cases.scalar_split()
    a, b, h = np.reshape([3.5, 1, 1], (3, 1, 1))
    *_, reached = islice(algorithm_1(problem, a, b, h, as_printed=True), 3)
    return Comparison("J after one iteration", problem.objective(*reached), "<=", problem.objective(a, b, h))


@_claim(
    "split-proposition-1",
    "SPLIT, Prop. 1",
    "No step raises the objective if B is updated with W fixed, by the corrected Eq. 13, and A becomes W/B.",
    share=0.25,
    erratum=Erratum(
        "No iteration of Algorithm 1 raises the objective.",
        "J = (4 − abh)² + |a| + b² + h², from (3.5, 1, 1).",
        _printed_algorithm_1,
        cause="Line 4 changes B with A fixed, which changes the fit; the proof holds W fixed.",
    ),
)
def proposition_1(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    start: tuple[Array, Array, Array] = random_point(problem, random, 0.0)
    before = problem.objective(*start)
    for name, point in zip("ABHAB", algorithm_1(problem, *start, as_printed=False), strict=False):
        after = problem.objective(*point)
        yield Comparison(f"the objective after a step in {name}", after, "<=", before, tolerance=1e-8)
        before = after
