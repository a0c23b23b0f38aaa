"""The statistical guarantee of Yang et al. (2018): its penalties and bounds, as printed and corrected.

Throughout, y is the fitted value of a true (θ*, P*, U*) plus independent N(0, σ²) noise, the loss is the
squared one, and the error of an answer is ‖X(ŵ − w*)‖² summed over tasks. The *noise level* of θ, P or U
is the dual norm of 2Xᵀ·noise there: the least λ at which noise alone leaves it at zero.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from c2s_cvx._support.validation import Array, count, float_array, number, require_kind
from c2s_cvx.convex.objective.grouping import gram_spectra
from c2s_cvx.convex.objective.products import group_sums
from c2s_cvx.convex.objective.rows import Observations
from c2s_cvx.convex.paper.problem import HierarchicalProblem, Lambdas

__all__ = [
    "ErrorBounds", "chi_square_tail", "column_norms", "corrected_alpha", "corrected_lambdas", "paper_bounds",
    "paper_confidence", "paper_deviation", "paper_lambdas", "prediction_bound", "unit_columns",
]  # fmt: skip


class ErrorBounds(NamedTuple):
    """Bounds on the error, on ‖θ̂ − θ*‖₁, and on the summed group norms of P̂ − P* and of Û − U*."""

    prediction: float
    theta: float
    P: float
    U: float


def column_norms(problem: HierarchicalProblem) -> Array:
    """The length of each feature's column within each task.

    Parameters
    ----------
    problem : HierarchicalProblem

    Returns
    -------
    array of shape (features, tasks)

    Examples
    --------
    >>> problem = HierarchicalProblem([[3.0], [4.0]], [0.0, 0.0], [0, 0], [0, 0], (1, 1, 1))
    >>> column_norms(problem)
    array([[5.]])
    """
    return np.sqrt(_column_squares(problem, "U"))


def unit_columns(problem: HierarchicalProblem) -> HierarchicalProblem:
    """The problem after Eq. 1: X divided by `column_norms`. A column of zeros stays as it is.

    Parameters
    ----------
    problem : HierarchicalProblem

    Returns
    -------
    HierarchicalProblem

    Examples
    --------
    >>> problem = HierarchicalProblem([[3.0], [4.0]], [0.0, 0.0], [0, 0], [0, 0], (1, 1, 1))
    >>> unit_columns(problem).X.ravel()
    array([0.6, 0.8])
    """
    norms = column_norms(problem).T
    X = problem.rows.dense() / np.where(norms > 0, norms, 1.0)[problem.task_index]
    rows = Observations.checked(X, problem.y, sample_weight=None, offset=None)
    return problem.from_parts(rows, problem.terms, problem.loss_function)


def chi_square_tail(degrees: int, t: float) -> float:
    """Lemma 2's bound on P(χ²(degrees) ≥ degrees + t). It exceeds 1 when t is small.

    Parameters
    ----------
    degrees : int
    t : float

    Returns
    -------
    float

    Examples
    --------
    >>> round(chi_square_tail(2, 10.0), 5)
    0.00637
    """
    degrees = count("degrees", degrees)
    t = number("t", t)
    Z = t - degrees * math.log1p(t / degrees)
    return math.exp(-Z / 2) / math.sqrt(2 * math.pi * Z) if Z > 0 else math.inf


def paper_confidence(problem: HierarchicalProblem, t: float) -> float:
    """The paper's δ(t). It can be negative, and is proven only if each task's columns are orthonormal.

    Parameters
    ----------
    problem : HierarchicalProblem
    t : float

    Returns
    -------
    float

    Examples
    --------
    >>> problem = HierarchicalProblem([[1.0]], [0.0], [0], [0], (1, 1, 1))
    >>> round(paper_confidence(problem, 10.0), 4)
    0.9968
    """
    return 1 - chi_square_tail(_degrees(problem), t)


def paper_deviation(problem: HierarchicalProblem, failure: float = 0.05) -> float:
    """The t at which `paper_confidence` reaches 1 − `failure`.

    Parameters
    ----------
    problem : HierarchicalProblem
    failure : float
        The probability allowed for the guarantee to fail.

    Returns
    -------
    float

    Examples
    --------
    >>> problem = HierarchicalProblem([[1.0]], [0.0], [0], [0], (1, 1, 1))
    >>> round(paper_confidence(problem, paper_deviation(problem, 0.01)), 6)
    0.99
    """
    from scipy.optimize import brentq

    degrees = _degrees(problem)
    failure = _probability(failure)
    # Lemma 2's bound is above 1 at the first end, and below every positive double at the second.
    return brentq(lambda t: chi_square_tail(degrees, t) - failure, 0.1, degrees + 1e4)


def paper_lambdas(problem: HierarchicalProblem, sigma: float, t: float | None = None) -> Lambdas:
    """Theorem 1's least penalties (n_u·α, ñ·α, α), with α = 2σ√(d·n_u + t).

    At these very values θ and P are redundant: U can do their work.

    Parameters
    ----------
    problem : HierarchicalProblem
        With no column longer than 1 in any task, as after `unit_columns`.
    sigma : float
        The noise's standard deviation.
    t : float, optional
        By default, the one that gives δ(t) = 0.95.

    Returns
    -------
    three floats

    Examples
    --------
    >>> problem = HierarchicalProblem([[1.0]], [0.0], [0], [0], (1, 1, 1))
    >>> paper_lambdas(problem, sigma=1.0, t=3.0)
    (4.0, 4.0, 4.0)
    """
    norms = column_norms(problem)
    if norms.max() > 1 + 1e-9:
        feature, task = np.unravel_index(norms.argmax(), norms.shape)
        raise ValueError(
            f"problem has a column of length {norms.max():.3g} (feature {feature}, task {task}), but the "
            "paper's penalties assume Eq. 1. Pass unit_columns(problem), or use corrected_lambdas"
        )
    t = paper_deviation(problem) if t is None else number("t", t)
    alpha = 2 * number("sigma", sigma) * math.sqrt(problem.n_features * problem.n_tasks + t)
    return problem.n_tasks * alpha, float(np.linalg.norm(np.bincount(problem.task_attribute))) * alpha, alpha


def corrected_alpha(problem: HierarchicalProblem, sigma: float, failure: float = 0.05) -> float:
    """Lemma 3's α for any columns: 2‖[X_tᵀ·noise_t]‖_F exceeds it with probability at most `failure`.

    Parameters
    ----------
    problem : HierarchicalProblem
    sigma : float
        The noise's standard deviation.
    failure : float
        The probability allowed for the guarantee to fail.

    Returns
    -------
    float

    Examples
    --------
    >>> problem = HierarchicalProblem([[1.0]], [0.0], [0], [0], (1, 1, 1))
    >>> round(corrected_alpha(problem, sigma=1.0, failure=math.exp(-4)) ** 2, 6)
    52.0
    """
    level = _quadratic_level(_spectra(problem).ravel(), _probability(failure))
    return 2 * number("sigma", sigma) * math.sqrt(level)


def corrected_lambdas(problem: HierarchicalProblem, sigma: float, failure: float = 0.05) -> Lambdas:
    """Penalties that exceed every noise level, with probability at least 1 − `failure`.

    Then Eq. 23 and `prediction_bound` hold. The columns may have any length and any correlation.

    Parameters
    ----------
    problem : HierarchicalProblem
    sigma : float
        The noise's standard deviation.
    failure : float
        The probability allowed for the guarantee to fail.

    Returns
    -------
    three floats

    Examples
    --------
    >>> problem = HierarchicalProblem([[1.0]], [0.0], [0], [0], (1, 1, 1))
    >>> np.round(corrected_lambdas(problem, sigma=1.0), 1)
    array([6.2, 7.3, 7.3])
    """
    sigma = number("sigma", sigma)
    share = _probability(failure) / 3  # a third for each block
    variances = _column_squares(problem, "P")
    common = 2 * variances.sum(axis=1).max() * math.log(2 * problem.n_features / share)
    attribute = _quadratic_level(variances, share / problem.n_features).max()
    user = _quadratic_level(_spectra(problem), share / problem.n_tasks).max()
    return 2 * sigma * math.sqrt(common), 2 * sigma * math.sqrt(attribute), 2 * sigma * math.sqrt(user)


def prediction_bound(problem: HierarchicalProblem, truth: Any) -> float:
    """Ω(θ*, P*, U*): a bound on the error under `corrected_lambdas` that needs no further assumption.

    Parameters
    ----------
    problem : HierarchicalProblem
    truth : point
        The true weights, such as (θ*, P*, U*) or a `Simulation`.

    Returns
    -------
    float

    Examples
    --------
    >>> problem = HierarchicalProblem([[1.0]], [0.0], [0], [0], (1, 1, 1))
    >>> prediction_bound(problem, ([2.0], [[0.0]], [[-1.0]]))
    3.0
    """
    _require_papers_model(problem)
    return problem.penalty_at(problem.point(truth, "truth"))


def paper_bounds(
    problem: HierarchicalProblem,
    sparsity: ArrayLike,
    kappas: ArrayLike,
    betas: ArrayLike,
    *,
    as_printed: bool = False,
) -> ErrorBounds:
    """Theorem 1 at `problem.lambdas`, with Eq. 13 multiplied by n_min·n_u so that it bounds the error.

    The bounds hold if the penalties exceed the noise levels and the error lies in Assumption 1's cone.

    Parameters
    ----------
    problem : HierarchicalProblem
    sparsity : three numbers
        How many entries of θ*, rows of P* and columns of U* are not zero.
    kappas, betas : three numbers each
        Assumption 1's κ and β for θ, P and U.
    as_printed : bool
        Put λ2 for λ3 in ζ, as the paper does. The result is then no bound.

    Returns
    -------
    ErrorBounds

    Examples
    --------
    >>> problem = HierarchicalProblem([[1.0]], [0.0], [0], [0], (1, 1, 1))
    >>> paper_bounds(problem, sparsity=(1, 0, 0), kappas=(1, 1, 1), betas=(3, 3, 3))
    ErrorBounds(prediction=4.0, theta=8.0, P=0.0, U=0.0)
    """
    _require_papers_model(problem)
    sqrt_counts = np.sqrt(_triple("sparsity", sparsity))
    kappa = _triple("kappas", kappas)
    beta = _triple("betas", betas)
    used = sqrt_counts > 0
    lambdas = np.array(problem.lambdas)[[0, 1, 1] if as_printed else [0, 1, 2]]
    if not kappa[used].all() or np.isinf(lambdas[used]).any():
        return ErrorBounds(*[math.inf] * 4)
    ratios = sqrt_counts / np.where(used, kappa, 1.0)
    zeta = float(lambdas[used] @ ratios[used])
    rows = int(np.bincount(problem.task_index).min()) * problem.n_tasks
    return ErrorBounds(4 * zeta**2 / rows, *(2 * (beta + 1) * ratios * zeta / rows).tolist())


def _quadratic_level(weights: Array, failure: float) -> Array:
    """Along the last axis, a level that Σ weights·χ²(1) exceeds with probability at most `failure`.

    This is the inequality of Laurent and Massart (2000).
    """
    x = -math.log(failure)
    return (
        weights.sum(axis=-1)
        + 2 * np.linalg.norm(weights, axis=-1) * math.sqrt(x)
        + 2 * x * weights.max(axis=-1)
    )


def _column_squares(problem: HierarchicalProblem, name: str) -> Array:
    """The sum of each feature's squares over each group of this term."""
    _require_papers_model(problem)
    grouping = problem.terms[name].grouping
    return group_sums(problem.rows.dense() ** 2, grouping.index, grouping.count).T


def _spectra(problem: HierarchicalProblem) -> Array:
    """The eigenvalues of each task's XᵀX, one row per task."""
    _require_papers_model(problem)
    return gram_spectra(problem.rows.dense(), problem.terms["U"].grouping)


def _require_papers_model(problem: Any) -> None:
    require_kind("problem", problem, HierarchicalProblem)
    is_plain = problem.sample_weight is None and problem.offset is None and problem.n_outputs == 1
    if not (problem.loss_function.quadratic and is_plain) or problem.is_extended:
        raise ValueError(
            "problem must be the paper's model: the squared loss and one output, with no sample weights, "
            "offset, scales or ridges"
        )


def _degrees(problem: HierarchicalProblem) -> int:
    """The degrees of freedom of Lemma 3's χ²: one for each entry of U."""
    _require_papers_model(problem)
    return problem.n_features * problem.n_tasks


def _probability(failure: Any) -> float:
    if number("failure", failure) >= 1:
        raise ValueError(f"failure must be a probability below 1, not {failure}")
    return float(failure)


def _triple(name: str, values: Any) -> Array:
    array = float_array(name, values, 1)
    if len(array) != 3 or array.min() < 0:
        raise ValueError(f"{name} must be three numbers of at least 0, for theta, P and U, not {values!r}")
    return array
