"""Yang et al. on how large Xᵀ·noise can be, and on the error of the estimate if the penalties exceed it.

The *noise level* of θ, P or U is the dual norm of 2Xᵀ·noise there: the least λ at which noise leaves it at 0.
Every probability here is computed, and none is sampled.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from c2s_cvx import theory
from c2s_cvx._support.validation import Array
from c2s_cvx.api import solve
from c2s_cvx.convex.paper.problem import Blocks, HierarchicalProblem, HierarchicalSolution, as_point
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe, random_point
from c2s_cvx.testing.claims import cases
from c2s_cvx.testing.claims.cases import PAPER, SQUARED, moved
from c2s_cvx.testing.claims.claim import Comparison, Erratum, claim
from c2s_cvx.testing.claims.oracles import design, groups, quadratic_tail, unflat

_ONE_COLUMN = HierarchicalRecipe(features=1, rows=((3,),))  # one χ²(1): the heaviest tail there is
_FAILURES = (0.3, 1e-2, 1e-8)


@claim(
    "lemma-2",
    "Yang, Lemma 2",
    "P(χ²(d) ≥ d + t) ≤ exp(−Z/2)/√(2πZ), with Z = t − d·log(1 + t/d).",
    cases.seeds,
)
def lemma_2(seed: int) -> Iterator[Comparison]:
    random = np.random.default_rng(seed)
    for degrees in np.round(10 ** random.uniform(0, 5, 10)).astype(int):
        t = np.sqrt(2 * degrees) * 10 ** random.uniform(-2, 1.3)
        bound = theory.chi_square_tail(degrees, t)
        yield Comparison(
            f"the tail for d = {degrees}, t = {t:.4g}", chdtrc(degrees, degrees + t), "<=", bound
        )


def _printed_lemma_3() -> Comparison:
    # With W = W* = 0, Eq. 23 says that the fit is zero, which it is until |noise|·lambda_max passes λ.
    problem = cases.one_attribute([[1.0, 1.0]], [1.0], (1, 1, 1))
    limit = np.divide(theory.paper_lambdas(problem, 1.0, 10.0), problem.lambda_max()).min()
    claimed = 1 - theory.paper_confidence(problem, 10.0)
    return Comparison("the probability that Eq. 23 fails", chdtrc(1, limit**2), "<=", claimed)


@claim(
    "lemma-3",
    "Yang, Lemma 3",
    "It holds for orthonormal columns. For others, take α = 2σ√(d·n_u + 2√(x·Σ‖G_t‖_F²) + 2x·max‖G_t‖), "
    "G_t = X_tᵀX_t; it then fails with probability at most exp(−x).",
    PAPER,
    losses=SQUARED,
    stored=(_ONE_COLUMN,),
    erratum=Erratum(
        "For unit columns and α = 2σ√(d·n_u + t), Eq. 23 holds with probability at least δ(t).",
        "One task, X = [1 1], W* = 0, σ = 1, t = 10, every λ = α.",
        _printed_lemma_3,
        cause="The proof sums χ² variables that are independent only for orthogonal columns.",
    ),
)
def lemma_3(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = theory.unit_columns(recipe.build())
    sigma = cases.generator(recipe).lognormal()
    Z = design(problem)[:, np.concatenate(groups(problem)[2])]
    weights = np.square(2 * sigma * np.linalg.svd(Z, compute_uv=False))
    for failure in _FAILURES:
        tail = quadratic_tail(weights, theory.corrected_alpha(problem, sigma, failure) ** 2)
        yield Comparison("P(2‖Z‖ > α)", tail, "<=", failure)
        lambdas = theory.paper_lambdas(problem, sigma, theory.paper_deviation(problem, failure))
        tail = chdtrc(Z.shape[1], (lambdas[2] / (2 * sigma)) ** 2)
        yield Comparison("P(2‖Z‖ > α) for the paper's α, were the columns orthonormal", tail, "<=", failure)
    # Eq. 26, with y as the noise: penalties in the paper's proportions cover it once α is 2‖Z‖.
    covering = np.divide(lambdas, lambdas[2]) * 2 * np.linalg.norm(problem.y @ Z)
    for name, level, strength in zip("θPU", problem.lambda_max(), covering, strict=True):
        yield Comparison(
            f"the noise level of {name}", level, "<=", strength, strength + np.linalg.norm(problem.y)
        )


@claim(
    "corrected-lambdas",
    "this package",
    "With probability at least 1 − ε, corrected_lambdas exceed the dual norm of 2Xᵀ·noise on every group.",
    PAPER,
    losses=SQUARED,
    share=0.5,
    stored=(_ONE_COLUMN,),
)
def corrected_lambdas(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    sigma = cases.generator(recipe).lognormal()
    Z = 2 * sigma * design(problem)
    spectra = [
        [np.square(np.linalg.svd(Z[:, group], compute_uv=False)) for group in block]
        for block in groups(problem)
    ]
    for failure in _FAILURES:
        lambdas = theory.corrected_lambdas(problem, sigma, failure)
        for name, block, strength in zip("θPU", spectra, lambdas, strict=True):
            tails = sum(quadratic_tail(weights, strength**2) for weights in block)
            yield Comparison(f"the summed tails of {name}'s groups", tails, "<=", failure / 3)


class _Fit(NamedTuple):
    """An estimate of known weights. `error` is ‖X(ŵ − w*)‖², and `scale` is ‖y‖² + ‖Xw*‖²."""

    problem: HierarchicalProblem
    truth: Blocks
    solution: HierarchicalSolution
    difference: Blocks
    error: float
    scale: float


def _fit(problem: HierarchicalProblem, truth: Blocks, noise: Array | float, lambdas: object) -> _Fit:
    signal = problem.fitted(*truth)
    problem = problem.replace(y=signal + noise, lambdas=lambdas)
    solution = solve(problem)
    difference = moved(problem.blocks(solution), truth, -1)
    error = np.square(solution.fitted - signal).sum()
    return _Fit(problem, truth, solution, difference, error, float(problem.y @ problem.y + signal @ signal))


def _fits(recipe: HierarchicalRecipe, least: float = 1.001) -> Iterator[_Fit]:
    """Fits with every λ at least `least` times its noise level, for random and for worst-case noise."""
    problem = recipe.build()
    random = cases.generator(recipe)
    truth = random_point(problem, recipe.seed + 1, 0.5)
    signal = problem.fitted(*truth)
    scatter = (
        random.standard_normal(problem.n_rows) * (np.abs(signal).max() or 1.0) * 10 ** random.uniform(-3, 0)
    )
    for noise, excess in ((scatter, 30 ** random.random(3)), (-signal / 2, 1.0)):
        yield _fit(problem, truth, noise, least * excess * np.array(problem.replace(y=noise).lambda_max()))


def _group_norms(problem: HierarchicalProblem, blocks: Blocks) -> list[Array]:
    """What each λ multiplies: the sizes of θ's entries, P's rows and U's columns."""
    penalties: Any = (term.penalty for term in problem.terms.values())
    return [penalty.summands(W) for penalty, W in zip(penalties, as_point(blocks).values(), strict=True)]


def _by_support(problem: HierarchicalProblem, difference: Blocks, point: Blocks) -> list[tuple[Array, Array]]:
    """For each block, the group norms of `difference` where `point` is not zero, and where it is."""
    pairs = zip(_group_norms(problem, difference), _group_norms(problem, point), strict=True)
    return [(norms[sizes > 0], norms[sizes == 0]) for norms, sizes in pairs]


def _kappas(problem: HierarchicalProblem, direction: Blocks, truth: Blocks) -> Array:
    """Assumption 1's three ratios at one direction in its cone. Each κ is at most its ratio."""
    rows = np.bincount(problem.task_index).min() * problem.n_tasks
    sizes = np.array([np.linalg.norm(on) for on, _ in _by_support(problem, direction, truth)])
    return np.linalg.norm(problem.fitted(*direction)) / np.sqrt(rows) / np.where(sizes > 0, sizes, np.inf)


@claim(
    "lemma-1",
    "Yang, Lemma 1",
    "‖Â − A‖ + ‖A‖ − ‖Â‖ ≤ 2‖Â − A on A's support‖, in each penalty's norm.",
    PAPER,
)
def lemma_1(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = recipe.build()
    point = random_point(problem, recipe.seed + 1)
    for other in (random_point(problem, recipe.seed + 2), moved(point, point, -0.5)):  # the second is tight
        parts = _by_support(problem, moved(other, point, -1), point)
        sizes = zip("θPU", parts, _group_norms(problem, point), _group_norms(problem, other), strict=True)
        for name, (on, off), own, others in sizes:
            left = on.sum() + off.sum() + own.sum() - others.sum()
            yield Comparison(f"the left side for {name}", left, "<=", 2 * on.sum(), own.sum() + others.sum())


@claim(
    "oracle-inequality",
    "Yang, Eq. 23",
    "Eq. 23 holds for every W whenever each λ is at least its noise level.",
    PAPER,
    losses=SQUARED,
)
def oracle_inequality(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    for problem, truth, solution, _, error, scale in _fits(recipe):
        for point in (truth, problem.zeros(), random_point(problem, recipe.seed + 2)):
            parts = _by_support(problem, moved(problem.blocks(solution), point, -1), point)
            bound = np.square(problem.fitted(*moved(point, truth, -1))).sum()
            bound += 2 * np.dot(problem.lambdas, [on.sum() for on, _ in parts])
            yield Comparison("the error", error, "<=", bound + solution.gap, scale)


def _two_users(first: float, second: float, lambda2: float | None) -> _Fit:
    """X = 1, θ* = P* = 0 and no noise. λ1 and, unless given, λ2 are the least allowed at σ = 1, t = 10."""
    problem = cases.one_attribute([[1.0], [1.0]], [0, 0], (1, 1, 1))
    least = theory.paper_lambdas(problem, 1.0, 10.0)
    truth = unflat(problem, np.array([0, 0, first, second]))
    return _fit(problem, truth, 0.0, (least[0], lambda2 or least[1], 100))


def _two_users_bounds(fit: _Fit, as_printed: bool) -> theory.ErrorBounds:
    # The cone leaves only U free, and with X = 1 every such direction has the same ratio.
    kappas = _kappas(fit.problem, fit.truth, fit.truth)
    return theory.paper_bounds(fit.problem, (0, 0, 2), kappas, (1, 1, 1), as_printed=as_printed)


def _printed_zeta() -> Comparison:
    fit = _two_users(1000, -1000, None)
    return Comparison("the error", fit.error, "<=", _two_users_bounds(fit, True).prediction)


@claim(
    "theorem-1",
    "Yang, Theorem 1",
    "With λ3 in ζ's third term, Eqs. 13–16 hold if Eq. 23 does and the error is in Assumption 1's cone.",
    PAPER,
    losses=SQUARED,
    stored=(HierarchicalRecipe(seed=14, features=1, rows=((1, 1),)),),  # ζ with λ2 is too small here
    erratum=Erratum(
        "ζ's third term has λ2.",
        "Two users, X = 1, u* = (1000, −1000), λ = (13.86, 13.86, 100).",
        _printed_zeta,
        kind="misprint",
        cause="Eq. 23 and the proof have λ3 there.",
    ),
)
def theorem_1(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    for problem, truth, solution, difference, error, scale in _fits(recipe):
        # The largest κ and least β that admit this error, which give the sharpest bounds.
        parts = _by_support(problem, difference, truth)
        sparsity = [len(on) * on.any() for on, _ in parts]
        betas = [off.sum() / (on.sum() or np.inf) for on, off in parts]
        bounds = theory.paper_bounds(problem, sparsity, _kappas(problem, difference, truth), betas)
        yield Comparison("the error", error, "<=", bounds.prediction + 2 * solution.gap, scale)
        for name, (on, off), bound in zip("θPU", parts, bounds[1:], strict=True):
            if on.any():  # otherwise no β admits it
                yield Comparison(f"the error in {name}", on.sum() + off.sum(), "<=", bound)


def _printed_cone() -> Comparison:
    fit = _two_users(1000, 1000, 100)
    return Comparison("‖θ̂ − θ*‖₁", np.abs(fit.difference[0]).sum(), "<=", _two_users_bounds(fit, False).theta)


@claim(
    "theorem-1-cone",
    "Yang, proof of Theorem 1",
    "With each λ at least twice its noise level, the error lies in one joint cone: "
    "Ω off the true support is at most 3 times Ω on it.",
    PAPER,
    losses=SQUARED,
    stored=(HierarchicalRecipe(seed=1, features=1, rows=((1, 1),)),),
    erratum=Erratum(
        "The proof takes Assumption 1's Γ to be the error, and Eqs. 14–16 follow from its inequalities.",
        "Two users, X = 1, θ* = P* = 0, u* = (1000, 1000), λ = (13.86, 100, 100).",
        _printed_cone,
        kind="vacuous",
        cause="Those inequalities are assumed of the estimate itself, which need not meet them.",
    ),
)
def theorem_1_cone(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    for problem, truth, solution, difference, _, scale in _fits(recipe, 2.0):
        sums = [(on.sum(), off.sum()) for on, off in _by_support(problem, difference, truth)]
        on, off = np.dot(problem.lambdas, sums)
        yield Comparison("Ω off the support", off, "<=", 3 * on + 2 * solution.gap, scale)


def _printed_assumption_1() -> Comparison:
    problem = cases.one_attribute([[1.0]], [0], (1, 1, 1))
    truth, direction = (unflat(problem, np.array([1.0, sign, 0])) for sign in (1, -1))
    return Comparison("κ_θ", _kappas(problem, direction, truth)[0], ">", 0)


@claim(
    "assumption-1",
    "Yang, Assumption 1",
    "No κ is needed for ‖X(ŵ − w*)‖² ≤ Ω(W*), whenever each λ is at least its noise level.",
    PAPER,
    losses=SQUARED,
    stored=(HierarchicalRecipe(features=1, rows=((1,),)),),
    erratum=Erratum(
        "There exist nonnegative κ_θ, κ_p and κ_u,a. Theorem 1 divides by them.",
        "X = 1, θ* = P* = 1, and the direction Γ_θ = 1, Γ_P = −1.",
        _printed_assumption_1,
        kind="vacuous",
        cause="If θ* and P* share a feature, then κ_θ = κ_p = 0 and the bounds are infinite.",
    ),
)
def assumption_1(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    for problem, truth, solution, _, error, scale in _fits(recipe):
        # The solver's fitted values are within √gap of the exact ones.
        bound = (theory.prediction_bound(problem, truth) ** 0.5 + solution.gap**0.5) ** 2
        yield Comparison("the error", error, "<=", bound, scale)


def _printed_remark_1() -> Comparison:
    errors = []
    for rows in (1, 10_000):
        task = HierarchicalProblem.from_tasks([[np.ones((rows, 1))]], [[np.zeros(rows)]], (1, 1, 1))
        problem = theory.unit_columns(task)
        lambdas = np.multiply(theory.paper_lambdas(problem, 1.0, 10.0), (1, 2, 2))
        errors.append(
            abs(_fit(problem, unflat(problem, np.array([100.0, 0, 0])), 0.0, lambdas).difference[0].item())
        )
    return Comparison(
        "‖θ̂ − θ*‖₁ with 10,000 rows, against half that with one", errors[1], "<=", errors[0] / 2
    )


@claim(
    "remark-1",
    "Yang, Remark 1",
    "Eq. 1 forces κ_θ² ≤ 1/n_min, so for θ* ≠ 0 the condition is never met: Eq. 14's bound is at least 2α.",
    PAPER,
    losses=SQUARED,
    erratum=Erratum(
        "If ζ = o(n_min·n_u·min{1, κ_θ/√n_θ, …}), the errors tend to 0 as n_min grows.",
        "One constant feature scaled by Eq. 1, θ* = 100, λ = (α, 2α, 2α).",
        _printed_remark_1,
        kind="vacuous",
        cause="With the unit columns of Eq. 1, the condition cannot be met.",
    ),
)
def remark_1(recipe: HierarchicalRecipe) -> Iterator[Comparison]:
    problem = theory.unit_columns(recipe.build())
    problem = problem.replace(lambdas=theory.paper_lambdas(problem, 1.0))
    direction = problem.zeros()
    direction[0][cases.generator(recipe).integers(problem.n_features)] = 1.0
    kappas = _kappas(problem, direction, direction)
    yield Comparison("κ_θ²", kappas[0] ** 2, "<=", 1 / np.bincount(problem.task_index).min())
    bounds = theory.paper_bounds(problem, (1, 0, 0), kappas, (0, 0, 0))
    yield Comparison("Eq. 14's bound", bounds.theta, ">=", 2 * problem.lambdas[2])
