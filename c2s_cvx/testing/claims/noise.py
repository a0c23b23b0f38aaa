"""Yang et al. on how large Xᵀ·noise can be. Every probability here is computed, none is sampled."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from c2s_cvx import theory
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe
from c2s_cvx.testing.claims import cases
from c2s_cvx.testing.claims.cases import PAPER, SQUARED
from c2s_cvx.testing.claims.claim import Comparison, Erratum, claim
from c2s_cvx.testing.claims.oracles import design, groups, quadratic_tail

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
    problem, sigma = theory.unit_columns(recipe.build()), cases.generator(recipe).lognormal()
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
    problem, sigma = recipe.build(), cases.generator(recipe).lognormal()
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
