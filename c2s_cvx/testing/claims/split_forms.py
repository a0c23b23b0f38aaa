"""SPLIT's closed forms, each against a scalar search, for all four (p, q)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from c2s_cvx import prox
from c2s_cvx._support.validation import Array
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.similarity import similarity
from c2s_cvx.testing.cases.recipes import SplitRecipe, random_point
from c2s_cvx.testing.claims import cases
from c2s_cvx.testing.claims.cases import SPLIT, every_exponent
from c2s_cvx.testing.claims.claim import Comparison, Erratum, claim
from c2s_cvx.testing.claims.oracles import scalar_search

EQUAL_TERMS = "Eq. 12 makes the two penalties equal, which minimises their sum only for p = q."
_UNIT_CASE = "p = 1, q = 2, λ1 = λ2 = 1 and w = 1, so that the cost is 1/β + β²."


class _Searched(NamedTuple):
    """A W, and for each of its blocks that is not zero: ‖w‖_p^p, and the best β with its cost."""

    problem: SplitProblem
    W: Array
    used: np.ndarray
    masses: Array
    beta: Array
    costs: Array


def _search(problem: SplitProblem, W: Array) -> _Searched:
    views = np.split(np.abs(W) ** problem.p, np.cumsum(problem.view_sizes)[:-1])
    masses = np.array([view.sum(axis=0) for view in views])
    used = masses > 0

    def cost(beta: Array) -> Array:
        return problem.lambda1 * masses[used] / beta**problem.p + problem.lambda2 * beta**problem.q

    beta = scalar_search(cost, (used.sum(),))
    return _Searched(problem, W, used, masses[used], beta, cost(beta))


def _searches(recipe: SplitRecipe) -> Iterator[_Searched]:
    return (_search(problem, random_point(problem, recipe.seed + 1)[0]) for problem in every_exponent(recipe))


def _unit_case() -> _Searched:
    return _search(cases.scalar_split(), np.ones((1, 1)))


def _agree(what: str, case: _Searched, searched: Array, formula: Array) -> Comparison:
    """The block on which a formula is furthest from the search. A block of zeros must give 0."""
    found = np.zeros(case.used.shape)
    found[case.used] = searched
    worst = (np.abs(found - formula) / np.where(case.used, found, 1e-100)).argmax()
    what = f"{what} for p = {case.problem.p}, q = {case.problem.q}"
    return Comparison(what, found.flat[worst], "=", formula.flat[worst], tolerance=1e-6)


def _printed_equation_4() -> Comparison:
    beta = _unit_case().beta.item()
    return Comparison("the best β", beta, "=", (1 / beta) ** 0.5, tolerance=1e-6)


@claim(
    "split-equation-4",
    "SPLIT, Eq. 4",
    "In the cheapest factorisation, β^q = p·λ1·‖α‖_p^p/(q·λ2).",
    SPLIT,
    erratum=Erratum("β^q = λ1·‖α‖_p^p/λ2.", _UNIT_CASE, _printed_equation_4, cause=EQUAL_TERMS),
)
def equation_4(recipe: SplitRecipe) -> Iterator[Comparison]:
    for case in _searches(recipe):
        problem, p, q = case.problem, case.problem.p, case.problem.q
        masses = problem.penalty.masses(problem.penalty.factor(case.W)[0])
        yield _agree("β^q", case, case.beta**q, p * problem.lambda1 * masses / (q * problem.lambda2))


@claim("split-equation-6", "SPLIT, Eq. 6", "ρ = √(μ1·‖w‖_p^(p/s)/μ2) minimises Eq. 5.", SPLIT)
def equation_6(recipe: SplitRecipe) -> Iterator[Comparison]:
    for case in _searches(recipe):
        penalty = case.problem.penalty
        (mu1, mu2), s = penalty.mu, (penalty.p + penalty.q) / (2 * penalty.q)
        sizes = case.masses ** (1 / s)
        rho = scalar_search(lambda rho: mu1 * sizes / rho + mu2 * rho, sizes.shape)  # noqa: B023
        yield _agree("the best ρ", case, rho, penalty.best_rho(case.W))
        yield _agree("Eq. 6 as printed", case, np.sqrt(mu1 * sizes / mu2), penalty.best_rho(case.W))


@claim(
    "split-equation-12",
    "SPLIT, Eq. 12",
    "A block costs at least γ‖w‖_p^r, with r = pq/(p + q) and γ = (p + q)·(λ1/q)^(q/(p+q))·(λ2/p)^(p/(p+q)).",
    SPLIT,
    erratum=Erratum(
        "A block costs at least 2·λ1^(q/(p+q))·λ2^(p/(p+q))·‖w‖_p^r.",
        _UNIT_CASE,
        lambda: Comparison("the least cost", _unit_case().costs.item(), ">=", 2.0),
        cause=EQUAL_TERMS,
    ),
)
def equation_12(recipe: SplitRecipe) -> Iterator[Comparison]:
    for case in _searches(recipe):
        yield _agree("the least cost", case, case.costs, case.problem.penalty.costs(case.W))


@claim(
    "split-equation-13",
    "SPLIT, Eq. 13",
    "For a fixed W the best β is (p·λ1·‖w‖_p^p/(q·λ2))^(1/(p+q)).",
    SPLIT,
    erratum=Erratum(
        "The best β is (λ1·‖w‖_p^p/λ2)^(1/(p+q)).",
        _UNIT_CASE,
        lambda: Comparison("the best β", _unit_case().beta.item(), "=", 1.0, tolerance=1e-6),
        cause=EQUAL_TERMS,
    ),
)
def equation_13(recipe: SplitRecipe) -> Iterator[Comparison]:
    for case in _searches(recipe):
        yield _agree("the best β", case, case.beta, case.problem.penalty.best_B(case.W))


@claim(
    "split-equation-18",
    "SPLIT, Eq. 18",
    "The ρ that minimises Eq. 17 is (p·λ1·‖w‖_p^p/(q·λ2))^(q/(p+q)).",
    SPLIT,
    erratum=Erratum(
        "That ρ is (λ1·‖w‖_p^p/λ2)^(q/(p+q)).",
        _UNIT_CASE,
        lambda: Comparison("the best ρ = β²", _unit_case().beta.item() ** 2, "=", 1.0, tolerance=1e-6),
        cause=EQUAL_TERMS,
    ),
)
def equation_18(recipe: SplitRecipe) -> Iterator[Comparison]:
    for case in _searches(recipe):  # Eq. 17 is Eq. 12 with ρ = β^q
        yield _agree("the best ρ", case, case.beta**case.problem.q, case.problem.penalty.best_rho(case.W))


@claim(
    "split-balance",
    "this package",
    "The balance keeps Θ and gives each topic its cheapest scale, so only λ1^(1/p)·λ2^(1/q)·η^(1/2) matters.",
    SPLIT,
)
def balance(recipe: SplitRecipe) -> Iterator[Comparison]:
    def least(problem: SplitProblem, W: Array, H: Array) -> float:
        W, H = problem.penalty.balance(W, H)
        return sum(problem.penalty.terms(*problem.penalty.factor(W), H))

    for problem in every_exponent(recipe):
        penalty, (W, _, H) = problem.penalty, random_point(problem, recipe.seed + 1, 0.0)
        costs, ridges = penalty.costs(W).sum(axis=0), problem.eta * np.square(H).sum(axis=1)
        scales = scalar_search(lambda c: costs * c**penalty.r + ridges / c**2, costs.shape)  # noqa: B023
        searched = sum(penalty.terms(*penalty.factor(W * scales), H / scales[:, None]))
        yield Comparison("the least penalty", searched, "=", least(problem, W, H))
        change = np.abs(np.matmul(*penalty.balance(W, H)) - W @ H).max()
        yield Comparison("the change in Θ", change, "=", 0, np.abs(W @ H).max())
        equal = problem.with_combined_penalty(penalty.combined)
        yield Comparison("the least penalty with λ1 = λ2 = η", least(equal, W, H), "=", searched)


@claim(
    "split-proximal-step",
    "this package",
    "The closed-form prox of τ‖w‖_p^r is a global minimiser, though the penalty is not convex.",
    cases.seeds,
    stored=(285,),  # for p = 1, its minimiser has a 1-norm that the scalar prox would send to 0
)
def proximal_step(seed: int) -> Iterator[Comparison]:
    random = np.random.default_rng(seed)
    for p, r in ((1, 1 / 2), (1, 2 / 3), (2, 2 / 3), (2, 1.0)):
        z, weight = random.standard_normal(random.integers(1, 6)), 10 ** random.uniform(-1.5, 0.3)
        # Among the points with a given norm, the nearest to z lies on this curve.
        levels = np.linspace(0, 1, 2001)[:, None]
        curve = levels * z if p == 2 else np.sign(z) * np.maximum(np.abs(z) - levels * np.abs(z).max(), 0)
        points = np.vstack([prox.norm_power_threshold(z, weight, p, r), curve])
        values = np.square(points - z).sum(axis=1) / 2 + weight * np.linalg.norm(points, p, axis=1) ** r
        yield Comparison(f"the prox's objective for p = {p}, r = {r:.3g}", values[0], "<=", values[1:].min())


@claim(
    "split-similarity",
    "SPLIT, Eq. 32",
    "For matrices of N entries in [0, 1], sim lies in [1 − N, 1], and is 1 for equal ones.",
    cases.seeds,
    erratum=Erratum(
        "sim lies in [0, 1].",
        "C = (0, 1), D = (1, 0).",
        lambda: Comparison("sim", similarity([[0, 1]], [[1, 0]]), ">=", 0),
        cause="‖C − D‖ can exceed ‖D‖.",
    ),
)
def similarity_range(seed: int) -> Iterator[Comparison]:
    random = np.random.default_rng(seed)
    C, D = random.standard_normal((2, *random.integers(2, 6, 2)))
    spike = D.max() == D
    yield Comparison("sim", similarity(C, D), "<=", 1)
    yield Comparison("sim", similarity(C, D), ">=", 1 - D.size)
    yield Comparison("sim of a matrix with a rescaled copy", similarity(3 * D + 1, D), "=", 1)
    yield Comparison("sim of a single 1 with its complement", similarity(~spike, spike), "=", 1 - D.size)
