"""SPLIT's three forms (Eqs. 1, 2 and 5) are one problem: at every point, and at optima, under each loss."""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases.recipes import SplitRecipe, random_point
from c2s_cvx.testing.claims import cases
from c2s_cvx.testing.claims.cases import ALL_OF_SPLIT, SPLIT, every_exponent
from c2s_cvx.testing.claims.claim import Comparison, Erratum, claim
from c2s_cvx.testing.claims.split_forms import EQUAL_TERMS

_SCALAR_CASE = "(4 − abh)² + |a| + b² + h²."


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
    problem, W, H = cases.scalar_split(p=2), np.array([[2.0]]), np.array([[2.0]])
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
        yield problem, f"for p = {problem.p}, q = {problem.q}", A * problem.penalty.expand(B), B, H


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
        cause=EQUAL_TERMS,
    ),
)
def theorem_1(recipe: SplitRecipe) -> Iterator[Comparison]:
    for problem, label, W, B, H in _points(recipe):
        reduced, (best_A, best_B) = problem.reduced_objective(W, H), problem.penalty.factor(W)
        yield Comparison(f"Eq. 1 at the best B {label}", problem.objective(best_A, best_B, H), "=", reduced)
        for scales in (B, *(np.where(best_B > 0, best_B, 1e-9 * B) * near for near in (0.99, 1.01))):
            value = problem.objective(W / problem.penalty.expand(scales), scales, H)
            yield Comparison(f"Eq. 1 at another B {label}", value, ">=", reduced)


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
        reduced, best = problem.reduced_objective(W, H), problem.penalty.best_rho(W)
        yield Comparison(f"γ {label}", problem.penalty.gamma, "=", 2 * np.prod(problem.penalty.mu) ** 0.5)
        yield Comparison(
            f"Eq. 5 at the best ρ {label}", problem.variational_objective(W, best, H), "=", reduced
        )
        for rho in (B**problem.q, 0.99 * best, 1.01 * best):
            value = problem.variational_objective(W, rho, H)
            yield Comparison(f"Eq. 5 at another ρ {label}", value, ">=", reduced)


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
        cause=EQUAL_TERMS,
    ),
)
def theorem_3(recipe: SplitRecipe) -> Iterator[Comparison]:
    for problem, label, W, _, H in _points(recipe):
        A, B = problem.penalty.factor(W)
        least = problem.objective(A, B, H)
        yield Comparison(
            f"Eq. 5 at β^q {label}", problem.variational_objective(W, B**problem.q, H), "=", least
        )
        for near in (0.99, 1.01):
            value = problem.variational_objective(W, near * B**problem.q, H)
            yield Comparison(f"Eq. 5 near β^q {label}", value, ">=", least)
            yield Comparison(f"Eq. 1 near β {label}", problem.objective(A / near, near * B, H), ">=", least)


def _at_optimum(
    problem: SplitProblem, A: Array, B: Array, H: Array, tolerance: float
) -> Iterator[Comparison]:
    label, W = f"for p = {problem.p}, q = {problem.q}", A * problem.penalty.expand(B)
    value = problem.objective(A, B, H)
    yield Comparison(f"Eq. 2 {label}", problem.reduced_objective(W, H), "=", value, value, tolerance)
    yield Comparison(
        f"Eq. 5 {label}", problem.variational_objective(W, B**problem.q, H), "=", value, value, tolerance
    )
    # The objective is flat at a minimum, so it fixes the factors only to the square root of its accuracy.
    (_, on_A, on_B, on_H), root = problem.terms(A, B, H), tolerance**0.5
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
        optimum, (W, _, other) = problem.objective(A, B, H), random_point(problem, recipe.seed + 1, 0.0)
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
