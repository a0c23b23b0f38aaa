"""SPLIT's closed forms against scalar searches, and the theorems that make Eqs. 1, 2 and 5 one problem."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from c2s_cvx import prox
from c2s_cvx._support.validation import Array
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.similarity import similarity
from c2s_cvx.testing.cases.recipes import SplitRecipe, random_point
from c2s_cvx.testing.claims import cases
from c2s_cvx.testing.claims.cases import ALL_OF_SPLIT, SPLIT, every_exponent
from c2s_cvx.testing.claims.claim import Comparison, Erratum, claim
from c2s_cvx.testing.claims.oracles import scalar_search

_EQUAL_TERMS = "Eq. 12 makes the two penalties equal, which minimises their sum only for p = q."
_SCALAR_CASE = "(4 − abh)² + |a| + b² + h²."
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
    erratum=Erratum("β^q = λ1·‖α‖_p^p/λ2.", _UNIT_CASE, _printed_equation_4, cause=_EQUAL_TERMS),
)
def equation_4(recipe: SplitRecipe) -> Iterator[Comparison]:
    for case in _searches(recipe):
        problem = case.problem
        p, q = problem.p, problem.q
        masses = problem.penalty.masses(problem.penalty.factor(case.W)[0])
        yield _agree("β^q", case, case.beta**q, p * problem.lambda1 * masses / (q * problem.lambda2))


@claim("split-equation-6", "SPLIT, Eq. 6", "ρ = √(μ1·‖w‖_p^(p/s)/μ2) minimises Eq. 5.", SPLIT)
def equation_6(recipe: SplitRecipe) -> Iterator[Comparison]:
    for case in _searches(recipe):
        penalty = case.problem.penalty
        mu1, mu2 = penalty.mu
        s = (penalty.p + penalty.q) / (2 * penalty.q)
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
        cause=_EQUAL_TERMS,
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
        cause=_EQUAL_TERMS,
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
        cause=_EQUAL_TERMS,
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
        penalty = problem.penalty
        W, _, H = random_point(problem, recipe.seed + 1, 0.0)
        costs = penalty.costs(W).sum(axis=0)
        ridges = problem.eta * np.square(H).sum(axis=1)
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
        z = random.standard_normal(random.integers(1, 6))
        weight = 10 ** random.uniform(-1.5, 0.3)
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


def scalar_optimum(problem: SplitProblem) -> tuple[Array, Array, Array]:
    """The global minimiser of Eq. 1 for one feature, one topic and one task, by search.

    Scaling a, b and h against one another shows that p·λ1|a|^p = q·λ2·b^q = 2η·h² there. So only that
    common value and the sign of a are unknown, and a grid that is refined again and again finds them.
    """
    powers = np.array([problem.p, problem.q, 2])
    weights = np.array([problem.lambda1, problem.lambda2, problem.eta])
    x, y = problem.Xs[0][:, 0], problem.ys[0]

    def lowest(levels: Array) -> tuple[float, Array]:
        points = (np.abs(levels[:, None]) / (powers * weights)) ** (1 / powers)
        points[:, 0] *= np.sign(levels)
        losses = problem.loss_function.values(y, points.prod(axis=1)[:, None] * x).sum(axis=1)
        best = (losses + np.abs(points) ** powers @ weights).argmin()
        return levels[best], points[best]

    sizes = problem.null_objective * np.logspace(-8, 0, 400)
    level, point = lowest(np.concatenate([[0.0], sizes, -sizes]))
    for width in 0.05 * 0.02 ** np.arange(6):
        level, point = lowest(level * (1 + width * np.linspace(-1, 1, 101)))
    a, b, h = point.reshape(3, 1, 1)
    return a, b, h


def _printed_optimum() -> float:
    """The best w of Eq. 2 with the printed γ = 2, which is also that of Eq. 5 with μ1 = μ2 = 1."""
    strength = 2 / cases.scalar_split().penalty.gamma  # γ is proportional to a common factor on λ1 and λ2
    a, b, _ = scalar_optimum(cases.scalar_split(strength, strength))
    return float((a * b).item())


def _printed_theorem_1() -> Comparison:
    a, b, _ = scalar_optimum(cases.scalar_split())
    return Comparison("a·b at Eq. 1's optimum", (a * b).item(), "=", _printed_optimum(), tolerance=1e-6)


def _printed_theorem_2() -> Comparison:
    problem = cases.scalar_split(p=2)
    W = H = np.array([[2.0]])
    # Here s = 1, so the printed term of Eq. 2 is γ·w².
    printed = (
        problem.reduced_objective(W, H) + (problem.penalty.gamma * W**2 - problem.penalty.costs(W)).item()
    )
    return Comparison(
        "Eq. 2", printed, "<=", problem.variational_objective(W, problem.penalty.best_rho(W), H)
    )


def _printed_theorem_3() -> Comparison:
    _, b, _ = scalar_optimum(cases.scalar_split())
    rho = _printed_optimum() ** (2 / 3)  # Eq. 6, with s = 3/4
    return Comparison("b² at Eq. 1's optimum", b.item() ** 2, "=", rho, tolerance=1e-6)


def _points(recipe: SplitRecipe) -> Iterator[tuple[SplitProblem, str, Array, Array, Array]]:
    """For each (p, q): the problem, a label, and some W, positive B and H."""
    for problem in every_exponent(recipe):
        A, _, H = random_point(problem, recipe.seed + 1)
        B = random_point(problem, recipe.seed + 2, 0.0)[1]
        yield problem, f"for p = {problem.p}, q = {problem.q}", problem.penalty.combine(A, B), B, H


def _least(
    what: str, value: Callable[[Array], float], best: Array, other: Array, least: float
) -> Iterator[Comparison]:
    """A function of B or ρ has the value `least` at `best`, and none lower at another point or nearby."""
    yield Comparison(f"{what}, at the best", value(best), "=", least)
    for rival in (other, 0.99 * best, 1.01 * best):
        yield Comparison(f"{what}, elsewhere", value(rival), ">=", least)


def _least_over_B(
    problem: SplitProblem, label: str, W: Array, B: Array, H: Array, least: float
) -> Iterator[Comparison]:
    """Eq. 1 while A ∘ B stays W."""
    penalty = problem.penalty
    return _least(
        f"Eq. 1 over B {label}",
        lambda B: problem.objective(*penalty.factor(W, B), H),
        penalty.best_B(W),
        B,
        least,
    )


@claim(
    "split-theorem-1",
    "SPLIT, Theorem 1",
    "With the γ of split-equation-12, Eq. 2 is the least value of Eq. 1 over all A ∘ B = W.",
    SPLIT,
    losses=ALL_OF_SPLIT,
    share=0.5,
    erratum=Erratum(
        "With γ = 2·√(λ1^(2 − p/(qs))·λ2^(p/(qs))), Eqs. 1 and 2 have the same optimal W.",
        _SCALAR_CASE,
        _printed_theorem_1,
        cause=_EQUAL_TERMS,
    ),
)
def theorem_1(recipe: SplitRecipe) -> Iterator[Comparison]:
    for problem, label, W, B, H in _points(recipe):
        yield from _least_over_B(problem, label, W, B, H, problem.reduced_objective(W, H))


@claim(
    "split-theorem-2",
    "SPLIT, Theorem 2",
    "With the root 2s in Eq. 2 and γ = 2√(μ1·μ2), Eq. 2 is the least value of Eq. 5 over ρ.",
    SPLIT,
    losses=ALL_OF_SPLIT,
    share=0.5,
    erratum=Erratum(
        "Eq. 2, with the root s, is a lower bound of Eq. 5.",
        "p = q = 2, μ1 = μ2 = η = 1, X = 1, y = 4, w = h = 2.",
        _printed_theorem_2,
        kind="misprint",
        cause="Eqs. 7 and 12 have the root 2s.",
    ),
)
def theorem_2(recipe: SplitRecipe) -> Iterator[Comparison]:
    for problem, label, W, B, H in _points(recipe):
        penalty = problem.penalty
        yield Comparison(f"γ {label}", penalty.gamma, "=", 2 * np.prod(penalty.mu) ** 0.5)
        value = partial(problem.variational_objective, W, H=H)
        yield from _least(
            f"Eq. 5 over ρ {label}", value, penalty.best_rho(W), B**problem.q, problem.reduced_objective(W, H)
        )


@claim(
    "split-theorem-3",
    "SPLIT, Theorem 3",
    "With μ2 = λ2·(p + q)/(2p) and μ1 = γ²/(4μ2), Eqs. 1 and 5 are least, and equal, at the same ρ = β^q.",
    SPLIT,
    losses=ALL_OF_SPLIT,
    share=0.5,
    erratum=Erratum(
        "Under Eq. 11 (μ2 = λ2), the optimal ρ of Eq. 5 is β^q.",
        _SCALAR_CASE,
        _printed_theorem_3,
        cause=_EQUAL_TERMS,
    ),
)
def theorem_3(recipe: SplitRecipe) -> Iterator[Comparison]:
    for problem, label, W, other, H in _points(recipe):
        A, B = problem.penalty.factor(W)
        least = problem.objective(A, B, H)
        value = partial(problem.variational_objective, W, H=H)
        yield from _least(f"Eq. 5 over ρ = β^q {label}", value, B**problem.q, other, least)
        yield from _least_over_B(problem, label, W, other, H, least)


def _at_optimum(
    problem: SplitProblem, A: Array, B: Array, H: Array, tolerance: float
) -> Iterator[Comparison]:
    label = f"for p = {problem.p}, q = {problem.q}"
    W = problem.penalty.combine(A, B)
    value = problem.objective(A, B, H)
    yield Comparison(f"Eq. 2 {label}", problem.reduced_objective(W, H), "=", value, value, tolerance)
    yield Comparison(
        f"Eq. 5 {label}", problem.variational_objective(W, B**problem.q, H), "=", value, value, tolerance
    )
    # The objective is flat at a minimum, so it fixes the factors only to the square root of its accuracy.
    root = tolerance**0.5
    _, on_A, on_B, on_H = problem.terms(A, B, H)
    yield Comparison(
        f"Eq. 4, corrected and summed, {label}", problem.q * on_B, "=", problem.p * on_A, value, root
    )
    yield Comparison(f"the balance, summed, {label}", problem.q * on_B, "=", 2 * on_H, value, root)


@claim(
    "split-global-optima",
    "SPLIT, Theorems 1-3",
    "Corrected, they hold at global optima: for scalar a, b and h, Eq. 1's minimiser solves Eqs. 2 and 5.",
    cases.split(max_features=1, max_tasks=1, max_topics=1),
    losses=ALL_OF_SPLIT,
    share=0.25,
)
def global_optima(recipe: SplitRecipe) -> Iterator[Comparison]:
    random = cases.generator(recipe)
    for problem in every_exponent(recipe):
        A, B, H = scalar_optimum(problem)
        yield from _at_optimum(problem, A, B, H, 1e-13)
        optimum = problem.objective(A, B, H)
        W, _, other = random_point(problem, recipe.seed + 1, 0.0)
        rivals = [(W, other), (0 * W, 0 * other)]
        for spread in (1e-3, 1e-3, 1e-2, 0.1, 1.0, 3.0):
            rivals.append((A * B * random.lognormal(sigma=spread), H * random.lognormal(sigma=spread)))
        for W, other in rivals:
            variational = problem.variational_objective(W, problem.penalty.best_rho(W), other)
            yield Comparison("Eq. 2 elsewhere", problem.reduced_objective(W, other), ">=", optimum)
            yield Comparison("Eq. 5 elsewhere", variational, ">=", optimum)


@claim(
    "split-stationary-points",
    "SPLIT, Theorems 1-3",
    "Corrected, they hold at the solver's answers, where no one of A, B and H can be improved.",
    SPLIT,
    losses=ALL_OF_SPLIT,
    share=0.1,
)
def stationary_points(recipe: SplitRecipe) -> Iterator[Comparison]:
    for problem in every_exponent(recipe):
        solution = cases.solve_certified(problem)
        yield Comparison("the most that one block could gain", solution.relative_gap, "<=", 1e-8, 1, 0)
        yield from _at_optimum(problem, solution.A, solution.B, solution.H, 1e-7)
