"""SPLIT's closed forms against scalar searches, the theorems that make Eqs. 1, 2 and 5 one problem, and the
convex subproblems between which Algorithm 1 alternates.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from c2s_cvx import prox
from c2s_cvx._support.validation import Array
from c2s_cvx.api import solve
from c2s_cvx.losses import Hinge
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.similarity import similarity
from c2s_cvx.testing.cases.recipes import SplitRecipe, random_point, random_subproblem
from c2s_cvx.testing.cases.scopes import SplitScope
from c2s_cvx.testing.claims import cases, laws
from c2s_cvx.testing.claims.cases import ALL_OF_SPLIT, SQUARED, seed_claim, solve_certified
from c2s_cvx.testing.claims.claim import Comparison, Erratum, Law, chords, claim, worst_entry
from c2s_cvx.testing.claims.oracles import scalar_search

_EQUAL_TERMS = "Eq. 12 makes the two penalties equal, which minimises their sum only for p = q."
_SCALAR_CASE = "(4 − abh)² + |a| + b² + h²."
_UNIT_CASE = "p = 1, q = 2, λ1 = λ2 = 1 and w = 1, so that the cost is 1/β + β²."


def _under_every_exponent(law: Law, recipe: SplitRecipe) -> Iterator[Comparison]:
    for exponents in SplitScope().exponents:
        for comparison in cases.on_recipe(law, replace(recipe, exponents=exponents)):
            yield replace(comparison, what=f"{comparison.what}, for (p, q) = {exponents}")


_claim = partial(claim, _under_every_exponent, cases=cases.split())
_theorem = partial(_claim, losses=ALL_OF_SPLIT, share=0.5)


class _Search:
    """For each block of W: ‖w‖_p^p, and the best β with its cost. A block of zeros has 0 for all three."""

    def __init__(self, problem: SplitProblem, W: Array) -> None:
        def cost(beta: Array) -> Array:
            return problem.lambda1 * self.masses / beta**problem.p + problem.lambda2 * beta**problem.q

        self.W = W
        self.masses = np.eye(problem.n_views).repeat(problem.view_sizes, axis=1) @ abs(W) ** problem.p
        beta = scalar_search(cost, self.masses.shape)
        self.beta, self.costs = np.where(self.masses, [beta, cost(beta)], 0.0)


def _drawn(problem: SplitProblem, random: np.random.Generator) -> _Search:
    return _Search(problem, random_point(problem, random).A)


def _unit_case() -> _Search:
    return _Search(cases.scalar_split(), np.ones((1, 1)))


def _agree(what: str, searched: Array, formula: Array | float) -> Comparison:
    return worst_entry(what, searched, "=", formula, tolerance=1e-6)  # a search finds about seven digits


def _printed_equation_4() -> Comparison:
    beta = _unit_case().beta
    return _agree("the best β", beta, beta**-0.5)


@_claim(
    "split-equation-4",
    "SPLIT, Eq. 4",
    "In the cheapest factorisation, β^q = p·λ1·‖α‖_p^p/(q·λ2).",
    erratum=Erratum("β^q = λ1·‖α‖_p^p/λ2.", _UNIT_CASE, _printed_equation_4, cause=_EQUAL_TERMS),
)
def equation_4(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    search = _drawn(problem, random)
    masses = problem.penalty.masses(problem.penalty.factor(search.W)[0])
    yield _agree(
        "β^q", search.beta**problem.q, problem.p * problem.lambda1 * masses / (problem.q * problem.lambda2)
    )


@_claim("split-equation-6", "SPLIT, Eq. 6", "ρ = √(μ1·‖w‖_p^(p/s)/μ2) minimises Eq. 5.")
def equation_6(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    search = _drawn(problem, random)
    mu1, mu2 = problem.penalty.mu
    sizes = search.masses ** (2 * problem.q / (problem.p + problem.q))  # the power 1/s
    searched = scalar_search(lambda rho: mu1 * sizes / rho + mu2 * rho, sizes.shape) * (sizes > 0)
    yield _agree("the best ρ", searched, problem.penalty.best_rho(search.W))
    yield _agree("Eq. 6 as printed", searched, np.sqrt(mu1 * sizes / mu2))


@_claim(
    "split-equation-12",
    "SPLIT, Eq. 12",
    "A block costs at least γ‖w‖_p^r, with r = pq/(p + q) and γ = (p + q)·(λ1/q)^(q/(p+q))·(λ2/p)^(p/(p+q)).",
    erratum=Erratum(
        "A block costs at least 2·λ1^(q/(p+q))·λ2^(p/(p+q))·‖w‖_p^r.",
        _UNIT_CASE,
        lambda: Comparison("the least cost", _unit_case().costs.item(), ">=", 2.0),
        cause=_EQUAL_TERMS,
    ),
)
def equation_12(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    search = _drawn(problem, random)
    yield _agree("the least cost", search.costs, problem.penalty.costs(search.W))


@_claim(
    "split-equation-13",
    "SPLIT, Eq. 13",
    "For a fixed W the best β is (p·λ1·‖w‖_p^p/(q·λ2))^(1/(p+q)).",
    erratum=Erratum(
        "The best β is (λ1·‖w‖_p^p/λ2)^(1/(p+q)).",
        _UNIT_CASE,
        lambda: _agree("the best β", _unit_case().beta, 1.0),
        cause=_EQUAL_TERMS,
    ),
)
def equation_13(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    search = _drawn(problem, random)
    yield _agree("the best β", search.beta, problem.penalty.best_B(search.W))


@_claim(
    "split-equation-18",
    "SPLIT, Eq. 18",
    "The ρ that minimises Eq. 17 is (p·λ1·‖w‖_p^p/(q·λ2))^(q/(p+q)).",
    erratum=Erratum(
        "That ρ is (λ1·‖w‖_p^p/λ2)^(q/(p+q)).",
        _UNIT_CASE,
        lambda: _agree("the best ρ = β²", _unit_case().beta ** 2, 1.0),
        cause=_EQUAL_TERMS,
    ),
)
def equation_18(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    search = _drawn(problem, random)  # Eq. 17 is Eq. 12 with ρ = β^q
    yield _agree("the best ρ", search.beta**problem.q, problem.penalty.best_rho(search.W))


@_claim(
    "split-balance",
    "this package",
    "The balance keeps Θ and gives each topic its cheapest scale, so only λ1^(1/p)·λ2^(1/q)·η^(1/2) matters.",
)
def balance(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    penalty = problem.penalty
    W, _, H = random_point(problem, random, 0.0)
    costs = penalty.costs(W).sum(axis=0)
    ridges = problem.eta * np.square(H).sum(axis=1)
    scales = scalar_search(lambda c: costs * c**penalty.r + ridges / c**2, costs.shape)
    searched = sum(penalty.terms(*penalty.factor(W * scales), H / scales[:, None]))
    equal = problem.with_combined_penalty(penalty.combined).penalty
    for what, each in (("the least penalty", penalty), ("the least penalty with λ1 = λ2 = η", equal)):
        new_W, new_H = each.balance(W, H)
        yield Comparison(what, sum(each.terms(*each.factor(new_W), new_H)), "=", searched)
        yield worst_entry("Θ", new_W @ new_H, "=", W @ H, abs(W @ H).max())


@seed_claim(
    "split-proximal-step",
    "this package",
    "The closed-form prox of τ‖w‖_p^r is a global minimiser, though the penalty is not convex.",
    stored=(285,),  # for p = 1, its minimiser has a 1-norm that the scalar prox would send to 0
)
def proximal_step(random: np.random.Generator) -> Iterator[Comparison]:
    for p, r in ((1, 1 / 2), (1, 2 / 3), (2, 2 / 3), (2, 1.0)):
        z = random.standard_normal(random.integers(1, 6))
        weight = 10 ** random.uniform(-1.5, 0.3)
        # Among the points with a given norm, the nearest to z lies on this curve.
        levels = np.linspace(0, 1, 2001)[:, None]
        curve = levels * z if p == 2 else np.sign(z) * np.maximum(np.abs(z) - levels * np.abs(z).max(), 0)
        points = np.vstack([prox.norm_power_threshold(z, weight, p, r), curve])
        values = np.square(points - z).sum(axis=1) / 2 + weight * np.linalg.norm(points, p, axis=1) ** r
        yield Comparison(f"the prox's objective for p = {p}, r = {r:.3g}", values[0], "<=", values[1:].min())


@seed_claim(
    "split-similarity",
    "SPLIT, Eq. 32",
    "For matrices of N entries in [0, 1], sim lies in [1 − N, 1], and is 1 for equal ones.",
    erratum=Erratum(
        "sim lies in [0, 1].",
        "C = (0, 1), D = (1, 0).",
        lambda: Comparison("sim", similarity([[0, 1]], [[1, 0]]), ">=", 0),
        cause="‖C − D‖ can exceed ‖D‖.",
    ),
)
def similarity_range(random: np.random.Generator) -> Iterator[Comparison]:
    C, D = random.standard_normal((2, *random.integers(2, 6, 2)))
    spike = D.max() == D
    yield Comparison("sim", similarity(C, D), "<=", 1)
    yield Comparison("sim", similarity(C, D), ">=", 1 - D.size)
    yield Comparison("sim of a matrix with a rescaled copy", similarity(3 * D + 1, D), "=", 1)
    yield Comparison("sim of a single 1 with its complement", similarity(~spike, spike), "=", 1 - D.size)


def scalar_optimum(problem: SplitProblem) -> Array:
    """The global minimiser (A, B, H) of Eq. 1 for one feature, one topic and one task, by search.

    Scaling a, b and h against one another shows that p·λ1|a|^p = q·λ2·b^q = 2η·h² there. So only that
    common value and the sign of a are unknown, and a grid that is refined again and again finds them.
    """
    powers = np.array([problem.p, problem.q, 2])
    weights = np.array([problem.lambda1, problem.lambda2, problem.eta])
    levels = np.outer([0, 1, -1], problem.null_objective * np.logspace(-8, 0, 400)).reshape(-1, 1)
    for width in 0.05 * 0.02 ** np.arange(7):
        points = (abs(levels) / (powers * weights)) ** (1 / powers) * np.sign(levels) ** [1, 2, 2]
        losses = problem.loss_function.values(problem.ys[0], np.outer(points.prod(axis=1), problem.Xs[0]))
        best = (losses.sum(axis=1) + abs(points) ** powers @ weights).argmin()
        levels = levels[best] * (1 + np.linspace([-width], width, 101))
    return points[best].reshape(3, 1, 1)


def _printed_optimum() -> Array:
    """The best w of Eq. 2 with the printed γ = 2, which is also that of Eq. 5 with μ1 = μ2 = 1."""
    # γ is proportional to a common factor on λ1 and λ2.
    a, b, _ = scalar_optimum(cases.scalar_split(2 / cases.scalar_split().penalty.gamma))
    return a * b


def _printed_theorem_1() -> Comparison:
    a, b, _ = scalar_optimum(cases.scalar_split())
    return _agree("a·b at Eq. 1's optimum", a * b, _printed_optimum())


def _printed_theorem_2() -> Comparison:
    problem = cases.scalar_split(p=2)
    W = H = np.array([[2.0]])
    # Here s = 1, so the printed term of Eq. 2 is γ·w².
    printed = problem.reduced_objective(W, H) + problem.penalty.gamma * W**2 - problem.penalty.costs(W)
    return worst_entry(
        "Eq. 2", printed, "<=", problem.variational_objective(W, problem.penalty.best_rho(W), H)
    )


def _printed_theorem_3() -> Comparison:
    _, b, _ = scalar_optimum(cases.scalar_split())
    return _agree("b² at Eq. 1's optimum", b**2, _printed_optimum() ** (2 / 3))  # Eq. 6, with s = 3/4


def _equation_1(problem: SplitProblem, W: Array, B: Array, H: Array) -> float:
    """Eq. 1 while A ∘ B stays W."""
    return problem.objective(*problem.penalty.factor(W, B), H)


def _equation_5(problem: SplitProblem, W: Array, B: Array, H: Array) -> float:
    """Eq. 5 at ρ = β^q."""
    return problem.variational_objective(W, B**problem.q, H)


def _least_is_equation_2(
    what: str, equation: Callable[..., float], problem: SplitProblem, random: np.random.Generator
) -> Iterator[Comparison]:
    """At a drawn W and H, an equation has Eq. 2's value at the best B, and none lower elsewhere or nearby."""
    W, _, H = random_point(problem, random)
    best = problem.penalty.best_B(W)
    least = problem.reduced_objective(W, H)
    yield Comparison(f"{what} at the best B", equation(problem, W, best, H), "=", least)
    for B in (random_point(problem, random, 0.0).B, 0.99 * best, 1.01 * best):
        yield Comparison(f"{what} elsewhere", equation(problem, W, B, H), ">=", least)


@_theorem(
    "split-theorem-1",
    "SPLIT, Theorem 1",
    "With the γ of split-equation-12, Eq. 2 is the least value of Eq. 1 over all A ∘ B = W.",
    erratum=Erratum(
        "With γ = 2·√(λ1^(2 − p/(qs))·λ2^(p/(qs))), Eqs. 1 and 2 have the same optimal W.",
        _SCALAR_CASE,
        _printed_theorem_1,
        cause=_EQUAL_TERMS,
    ),
)
def theorem_1(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    return _least_is_equation_2("Eq. 1", _equation_1, problem, random)


@_theorem(
    "split-theorem-2",
    "SPLIT, Theorem 2",
    "With the root 2s in Eq. 2 and γ = 2√(μ1·μ2), Eq. 2 is the least value of Eq. 5 over ρ.",
    erratum=Erratum(
        "Eq. 2, with the root s, is a lower bound of Eq. 5.",
        "p = q = 2, μ1 = μ2 = η = 1, X = 1, y = 4, w = h = 2.",
        _printed_theorem_2,
        kind="misprint",
        cause="Eqs. 7 and 12 have the root 2s.",
    ),
)
def theorem_2(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    yield Comparison("γ", problem.penalty.gamma, "=", 2 * np.prod(problem.penalty.mu) ** 0.5)
    yield from _least_is_equation_2("Eq. 5", _equation_5, problem, random)


@_theorem(
    "split-theorem-3",
    "SPLIT, Theorem 3",
    "With μ2 = λ2·(p + q)/(2p) and μ1 = γ²/(4μ2), Eqs. 1 and 5 are least, and equal, at the same ρ = β^q.",
    erratum=Erratum(
        "Under Eq. 11 (μ2 = λ2), the optimal ρ of Eq. 5 is β^q.",
        _SCALAR_CASE,
        _printed_theorem_3,
        cause=_EQUAL_TERMS,
    ),
)
def theorem_3(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    yield from _least_is_equation_2("Eq. 1", _equation_1, problem, random)
    yield from _least_is_equation_2("Eq. 5", _equation_5, problem, random)


def _at_optimum(
    problem: SplitProblem, A: Array, B: Array, H: Array, tolerance: float
) -> Iterator[Comparison]:
    """Eqs. 2 and 5 meet Eq. 1 only at the cheapest factors."""
    W = problem.penalty.combine(A, B)
    value = problem.objective(A, B, H)
    yield Comparison("Eq. 2", problem.reduced_objective(W, H), "=", value, value, tolerance)
    yield Comparison("Eq. 5", _equation_5(problem, W, B, H), "=", value, value, tolerance)


@_theorem(
    "split-global-optima",
    "SPLIT, Theorems 1-3",
    "Corrected, they hold at global optima: for scalar a, b and h, Eq. 1's minimiser solves Eqs. 2 and 5.",
    cases=cases.split(max_features=1, max_tasks=1, max_topics=1),
    share=0.25,
)
def global_optima(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    A, B, H = scalar_optimum(problem)
    yield from _at_optimum(problem, A, B, H, 1e-13)
    optimum = problem.objective(A, B, H)
    W, _, other = random_point(problem, random, 0.0)
    nearby = (random.lognormal(0, spread, (2, 1, 1)) * [A * B, H] for spread in np.geomspace(1e-3, 3, 6))
    for rival in ((W, other), (0 * W, 0 * H), *nearby):  # Eq. 5 is no lower than Eq. 2, by Theorem 2
        yield Comparison("Eq. 2 elsewhere", problem.reduced_objective(*rival), ">=", optimum)


@_theorem(
    "split-stationary-points",
    "SPLIT, Theorems 1-3",
    "Corrected, they hold at the solver's answers, where no one of A, B and H can be improved.",
    share=0.1,
)
def stationary_points(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    solution = solve_certified(problem)
    return _at_optimum(problem, solution.A, solution.B, solution.H, 1e-7)


_block_claim = partial(claim, cases.on_recipe, cases=cases.split(), losses=ALL_OF_SPLIT, share=0.5)


@_block_claim(
    "split-convexity",
    "SPLIT, Eqs. 27, 29",
    "Eq. 1 is convex in each of A, B and H.",
)
def convexity(problem: SplitProblem, random: np.random.Generator) -> Iterator[Comparison]:
    point = random_point(problem, random)._asdict()

    def objective(name: str, x: Array) -> float:
        return problem.objective(point | {name: x})

    for name, end in random_point(problem, random)._asdict().items():
        yield from chords(f"Eq. 1 between two {name}", partial(objective, name), point[name], end, random)


def _printed_smoothness() -> Comparison:
    slopes = Hinge().dual(np.ones(2), 1 + np.array([-1e-12, 1e-12]))
    return Comparison("the slope's jump", np.ptp(slopes), "<=", 1e-6)


@_block_claim(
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


@_block_claim(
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


@_block_claim(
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


@_block_claim(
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
