"""Yang et al. on the objective and Algorithm 1, and then on Xᵀ·noise and the error of the estimate.

The *noise level* of θ, P or U is the dual norm of 2Xᵀ·noise there: the least λ at which noise leaves it at 0.
Every probability here is computed, and none is sampled.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import chdtrc

from c2s_cvx import theory
from c2s_cvx._support.validation import Array
from c2s_cvx.api import solve
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.solvers import apg
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe
from c2s_cvx.testing.claims import cases
from c2s_cvx.testing.claims.cases import SQUARED, JoinedProblem, joined, paper_claim, seed_claim
from c2s_cvx.testing.claims.claim import Comparison, Erratum, chords, worst_entry
from c2s_cvx.testing.claims.laws import is_minimiser
from c2s_cvx.testing.claims.oracles import design, hessian_spectrum, quadratic_tail

_ONE_TASK = HierarchicalRecipe(rows=((4,),))  # here the three blocks overlap fully, and L = 6σ₁²
_ILL_CONDITIONED = HierarchicalRecipe(
    rows=((6,),), features=2, design="correlated", orders=0.7, fractions=(0, 0, 0)
)
_ITERATIONS = 60  # by then plain gradient steps have broken the accelerated bound
_ONE_COLUMN = HierarchicalRecipe(features=1, rows=((3,),))  # one χ²(1): the heaviest tail there is
_FAILURES = (0.3, 1e-2, 1e-8)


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
    for name, part in (("loss", problem.loss_of), ("penalty", problem.penalty)):
        yield from chords(
            f"the {name} between two points", part, problem.draw(random), problem.draw(random), random
        )


@_loss_claim(
    "gradient",
    "Yang, Eq. 17",
    "The gradient matches a central difference along a direction that moves every block.",
)
def gradient(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    W = problem.draw(random)
    size = np.abs([problem.y, problem.fitted(W)]).max() or 1.0
    step = random.normal(0, 1e-5 * size / (abs(problem.X).max() or 1.0), W.shape)
    scale = 1e-5 * size**2 * problem.smooth_loss.max_curvature * problem.row_weights.sum()
    rise = problem.loss_of(W + step) - problem.loss_of(W - step)
    yield Comparison("the loss's change", rise, "=", 2 * np.vdot(problem.slope(W), step), scale, 1e-7)


@_loss_claim(
    "lipschitz",
    "Yang, Prop. 2",
    "The gradient is Lipschitz with ρ = 6·n_u·√(n_u + n_a + 1)·max σ₁²; for the logistic loss, ρ/8.",
    stored=(_ONE_TASK,),
)
def lipschitz(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    yield Comparison("the Hessian's norm", hessian_spectrum(problem)[0][0], "<=", problem.lipschitz("paper"))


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
        for k, (_, value) in enumerate(islice(iterates, _ITERATIONS), 1):
            yield Comparison(f"F_k at k = {k}", value, "<=", solution.objective + constant / (k + 1) ** 2)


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


_claim = partial(paper_claim, losses=SQUARED)


@seed_claim(
    "lemma-2",
    "Yang, Lemma 2",
    "P(χ²(d) ≥ d + t) ≤ exp(−Z/2)/√(2πZ), with Z = t − d·log(1 + t/d).",
)
def lemma_2(random: np.random.Generator) -> Iterator[Comparison]:
    for degrees in map(round, 10 ** random.uniform(0, 5, 10)):
        t = np.sqrt(2 * degrees) * 10 ** random.uniform(-2, 1.3)
        bound = theory.chi_square_tail(degrees, t)
        yield Comparison(
            f"the tail for d = {degrees}, t = {t:.4g}", chdtrc(degrees, degrees + t), "<=", bound
        )


def _printed_lemma_3() -> Comparison:
    # With W = W* = 0, Eq. 23 says that the fit is zero, which it is until |noise|·lambda_max passes λ.
    problem = cases.one_attribute([[1.0, 1.0]], [1.0])
    limit = np.divide(theory.paper_lambdas(problem, 1.0, 10.0), problem.lambda_max()).min()
    claimed = 1 - theory.paper_confidence(problem, 10.0)
    return Comparison("the probability that Eq. 23 fails", chdtrc(1, limit**2), "<=", claimed)


@_claim(
    "lemma-3",
    "Yang, Lemma 3",
    "It holds for orthonormal columns. For others, take α = 2σ√(d·n_u + 2√(x·Σ‖G_t‖_F²) + 2x·max‖G_t‖), "
    "G_t = X_tᵀX_t; it then fails with probability at most exp(−x).",
    stored=(_ONE_COLUMN,),
    erratum=Erratum(
        "For unit columns and α = 2σ√(d·n_u + t), Eq. 23 holds with probability at least δ(t).",
        "One task, X = [1 1], W* = 0, σ = 1, t = 10, every λ = α.",
        _printed_lemma_3,
        cause="The proof sums χ² variables that are independent only for orthogonal columns.",
    ),
)
def lemma_3(problem: HierarchicalProblem, random: np.random.Generator) -> Iterator[Comparison]:
    problem = theory.unit_columns(problem)
    sigma = random.lognormal()
    Z = 2 * np.concatenate(design(problem)[2])
    weights = (sigma * np.linalg.svdvals(Z)) ** 2
    for failure in _FAILURES:
        tail = quadratic_tail(weights, theory.corrected_alpha(problem, sigma, failure) ** 2)
        yield Comparison("P(2‖Z‖ > α)", tail, "<=", failure)
        lambdas = theory.paper_lambdas(problem, sigma, theory.paper_deviation(problem, failure))
        tail = chdtrc(len(Z), (lambdas[2] / (2 * sigma)) ** 2)
        yield Comparison("P(2‖Z‖ > α) for the paper's α, were the columns orthonormal", tail, "<=", failure)
    # Eq. 26, with y as the noise: penalties in the paper's proportions cover it once α is 2‖Z‖.
    covering = np.divide(lambdas, lambdas[2]) * np.linalg.norm(Z @ problem.y)
    yield worst_entry(
        "a noise level", problem.lambda_max(), "<=", covering, covering + np.linalg.norm(problem.y)
    )


@_claim(
    "corrected-lambdas",
    "this package",
    "With probability at least 1 − ε, corrected_lambdas exceed the dual norm of 2Xᵀ·noise on every group.",
    share=0.5,
    stored=(_ONE_COLUMN,),
)
def corrected_lambdas(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    sigma = random.lognormal()
    theta, P, U = design(problem)
    for failure in _FAILURES:
        lambdas = theory.corrected_lambdas(problem, sigma, failure)
        for name, groups, strength in zip("θPU", (theta, P, U.swapaxes(0, 1)), lambdas, strict=True):
            tails = sum(
                quadratic_tail(values**2, strength**2) for values in 2 * sigma * np.linalg.svdvals(groups)
            )
            yield Comparison(f"the summed tails of {name}'s groups", tails, "<=", failure / 3)


class _Fit:
    """An estimate of known weights. `error` is ‖X(ŵ − w*)‖², and `scale` is ‖y‖² + ‖Xw*‖²."""

    def __init__(self, problem: JoinedProblem, truth: Array, noise: Array | float, lambdas: object) -> None:
        signal = problem.fitted(truth)
        self.problem = problem.replace(y=signal + noise, lambdas=lambdas)
        solution = solve(self.problem)
        self.truth = truth
        self.gap = solution.gap
        self.difference = joined(solution.coefficients) - truth
        self.error = np.square(solution.fitted - signal).sum()
        self.scale = np.square([signal + noise, signal]).sum()

    def error_within(self, bound: float) -> Comparison:
        return Comparison("the error", self.error, "<=", bound, self.scale)


def _fits(problem: JoinedProblem, random: np.random.Generator, least: float = 1.001) -> Iterator[_Fit]:
    """Fits with every λ at least `least` times its noise level, for random and for worst-case noise."""
    truth = problem.draw(random, 0.5)
    signal = problem.fitted(truth)
    scatter = random.normal(0, (abs(signal).max() or 1.0) * 10 ** random.uniform(-3, 0), len(signal))
    for noise, excess in ((scatter, 30 ** random.random(3)), (-signal / 2, 1.0)):
        yield _Fit(problem, truth, noise, least * np.multiply(excess, problem.replace(y=noise).lambda_max()))


class _Support:
    """W's group norms in each of θ, P and U, summed `on` and `off` the support of a point.

    `count` is the size of that support, and `kappas` are Assumption 1's ratios: each κ is at most its own.
    """

    def __init__(self, problem: Any, W: Array, point: Array) -> None:
        table: list[Any] = []
        for term, block, own in zip(
            problem.terms.values(), problem.split(W), problem.split(point), strict=True
        ):
            norms = term.penalty.summands(block)
            used = term.penalty.summands(own) > 0
            table.append((norms @ used, norms @ ~used, used.sum(), np.linalg.norm(norms[used]) or np.inf))
        self.on, self.off, self.count, lengths = np.transpose(table)
        rows = np.bincount(problem.task_index).min() * problem.n_tasks
        self.kappas = np.linalg.norm(problem.fitted(W)) / rows**0.5 / lengths


@paper_claim(
    "lemma-1",
    "Yang, Lemma 1",
    "‖Â − A‖ + ‖A‖ − ‖Â‖ ≤ 2‖Â − A on A's support‖, in each penalty's norm.",
)
def lemma_1(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    point = problem.draw(random)
    own = _Support(problem, point, point).on
    for other in (problem.draw(random), point / 2):  # the second is tight
        others = _Support(problem, other, other).on
        change = _Support(problem, other - point, point)
        yield worst_entry(
            "the left side", change.on + change.off + own - others, "<=", 2 * change.on, own + others
        )


@_claim(
    "oracle-inequality",
    "Yang, Eq. 23",
    "Eq. 23 holds for every W whenever each λ is at least its noise level.",
)
def oracle_inequality(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    for fit in _fits(problem, random):
        for point in (fit.truth, 0 * fit.truth, problem.draw(random)):
            shift = fit.truth - point
            on = _Support(problem, fit.difference + shift, point).on
            yield fit.error_within(
                np.square(problem.fitted(shift)).sum() + 2 * on @ fit.problem.lambdas + fit.gap
            )


def _two_users(second: float, lambda2: float | None, as_printed: bool) -> tuple[_Fit, theory.ErrorBounds]:
    """X = 1, θ* = P* = 0 and no noise. λ1 and, unless given, λ2 are the least allowed at σ = 1, t = 10."""
    problem = cases.one_attribute([[1.0], [1.0]], [0, 0])
    least = theory.paper_lambdas(problem, 1.0, 10.0)
    truth = np.array([[0, 0, 1000.0, second]])
    fit = _Fit(problem, truth, 0.0, (least[0], lambda2 or least[1], 100))
    # The cone leaves only U free, and with X = 1 every such direction has the same ratio.
    kappas = _Support(problem, truth, truth).kappas
    return fit, theory.paper_bounds(fit.problem, (0, 0, 2), kappas, (1, 1, 1), as_printed=as_printed)


def _printed_zeta() -> Comparison:
    fit, bounds = _two_users(-1000, None, as_printed=True)
    return fit.error_within(bounds.prediction)


@_claim(
    "theorem-1",
    "Yang, Theorem 1",
    "With λ3 in ζ's third term, Eqs. 13–16 hold if Eq. 23 does and the error is in Assumption 1's cone.",
    stored=(HierarchicalRecipe(seed=31, features=1, rows=((1, 1),)),),  # ζ with λ2 is too small here
    erratum=Erratum(
        "ζ's third term has λ2.",
        "Two users, X = 1, u* = (1000, −1000), λ = (13.86, 13.86, 100).",
        _printed_zeta,
        kind="misprint",
        cause="Eq. 23 and the proof have λ3 there.",
    ),
)
def theorem_1(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    for fit in _fits(problem, random):
        # The largest κ and least β that admit this error, which give the sharpest bounds.
        sizes = _Support(problem, fit.difference, fit.truth)
        admitted = sizes.on > 0  # otherwise no β admits it
        betas = sizes.off / np.where(admitted, sizes.on, np.inf)
        bounds = theory.paper_bounds(fit.problem, sizes.count * admitted, sizes.kappas, betas)
        yield fit.error_within(bounds.prediction + 2 * fit.gap)
        yield worst_entry("the error in a block", (sizes.on + sizes.off) * admitted, "<=", bounds[1:])


def _printed_cone() -> Comparison:
    fit, bounds = _two_users(1000, 100, as_printed=False)
    return Comparison("‖θ̂ − θ*‖₁", abs(fit.difference[0, 0]), "<=", bounds.theta)


@_claim(
    "theorem-1-cone",
    "Yang, proof of Theorem 1",
    "With each λ at least twice its noise level, the error lies in one joint cone: "
    "Ω off the true support is at most 3 times Ω on it.",
    stored=(HierarchicalRecipe(seed=1, features=1, rows=((1, 1),)),),
    erratum=Erratum(
        "The proof takes Assumption 1's Γ to be the error, and Eqs. 14–16 follow from its inequalities.",
        "Two users, X = 1, θ* = P* = 0, u* = (1000, 1000), λ = (13.86, 100, 100).",
        _printed_cone,
        kind="vacuous",
        cause="Those inequalities are assumed of the estimate itself, which need not meet them.",
    ),
)
def theorem_1_cone(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    for fit in _fits(problem, random, 2.0):
        sizes = _Support(problem, fit.difference, fit.truth)
        on, off = np.dot([sizes.on, sizes.off], fit.problem.lambdas)
        yield Comparison("Ω off the support", off, "<=", 3 * on + 2 * fit.gap, fit.scale)


def _printed_assumption_1() -> Comparison:
    direction = np.array([[1.0, -1, 0]])
    return Comparison(
        "κ_θ", _Support(cases.one_attribute([[1.0]], [0]), direction, abs(direction)).kappas[0], ">", 0
    )


@_claim(
    "assumption-1",
    "Yang, Assumption 1",
    "No κ is needed for ‖X(ŵ − w*)‖² ≤ Ω(W*), whenever each λ is at least its noise level.",
    stored=(HierarchicalRecipe(features=1, rows=((1,),)),),
    erratum=Erratum(
        "There exist nonnegative κ_θ, κ_p and κ_u,a. Theorem 1 divides by them.",
        "X = 1, θ* = P* = 1, and the direction Γ_θ = 1, Γ_P = −1.",
        _printed_assumption_1,
        kind="vacuous",
        cause="If θ* and P* share a feature, then κ_θ = κ_p = 0 and the bounds are infinite.",
    ),
)
def assumption_1(problem: JoinedProblem, random: np.random.Generator) -> Iterator[Comparison]:
    for fit in _fits(problem, random):
        # The solver's fitted values are within √gap of the exact ones.
        yield fit.error_within((theory.prediction_bound(fit.problem, fit.truth) ** 0.5 + fit.gap**0.5) ** 2)


def _printed_remark_1() -> Comparison:
    def error(rows: int) -> float:
        zeros = [0] * rows
        problem = JoinedProblem([[rows**-0.5]] * rows, zeros, zeros, zeros, (1, 1, 1))
        lambdas = np.multiply(theory.paper_lambdas(problem, 1.0, 10.0), (1, 2, 2))
        return abs(_Fit(problem, np.array([[100.0, 0, 0]]), 0.0, lambdas).difference[0, 0])

    return Comparison(
        "‖θ̂ − θ*‖₁ with 10,000 rows, against half that with one", error(10_000), "<=", error(1) / 2
    )


@_claim(
    "remark-1",
    "Yang, Remark 1",
    "Eq. 1 forces κ_θ² ≤ 1/n_min, so for θ* ≠ 0 the condition is never met: Eq. 14's bound is at least 2α.",
    erratum=Erratum(
        "If ζ = o(n_min·n_u·min{1, κ_θ/√n_θ, …}), the errors tend to 0 as n_min grows.",
        "One constant feature scaled by Eq. 1, θ* = 100, λ = (α, 2α, 2α).",
        _printed_remark_1,
        kind="vacuous",
        cause="With the unit columns of Eq. 1, the condition cannot be met.",
    ),
)
def remark_1(problem: Any, random: np.random.Generator) -> Iterator[Comparison]:
    problem = theory.unit_columns(problem)
    problem = problem.replace(lambdas=theory.paper_lambdas(problem, 1.0))
    direction = joined(problem.zero_point())
    direction[random.integers(problem.n_features), 0] = 1.0
    kappas = _Support(problem, direction, direction).kappas
    yield Comparison("κ_θ²", kappas[0] ** 2, "<=", 1 / np.bincount(problem.task_index).min())
    bounds = theory.paper_bounds(problem, (1, 0, 0), kappas, (0, 0, 0))
    yield Comparison("Eq. 14's bound", bounds.theta, ">=", 2 * problem.lambdas[2])
