"""The duality gap of any answer, from the raw rows. It owes nothing to any solver.

For a vector ν over the rows, with g its correlations, the gap is a sum of two terms that are never
negative: the loss's mismatch with ν, and Ω(w) + Ω*(g) − ⟨g, w⟩. docs/certificate.md derives it.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, float_array, require_length
from c2s_cvx.convex import spans
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem, Lambdas


@dataclass(frozen=True, eq=False)
class Certificate:
    """A proof that the optimum lies between `lower_bound` and `objective`.

    `dual` is the feasible dual point, row-aligned with X. `relative_gap` is gap / max(objective, eps·‖y‖²).
    """

    objective: float
    gap: float
    relative_gap: float
    dual: Array

    @property
    def lower_bound(self) -> float:
        """No answer has a lower objective. It is sharpest when taken at a good answer."""
        return self.objective - self.gap if self.objective < np.inf else 0.0


def certify(problem: HierarchicalProblem, answer: Any, dual: Any = None) -> Certificate:
    """Bound how far `answer`, a (θ, P, U) or a solution, is from the optimum.

    `dual` is any proposal for ν; it is made feasible here, so the bound holds whoever proposed it. The
    default, the answer's own residual, gives about the square root of the true error: it can prove an
    answer good, but not bad. `check` does both.
    """
    if dual is not None:
        dual = float_array("dual", dual, 1)
        require_length("dual", dual, problem.n_rows)
    return certify_blocks(problem, problem.blocks(answer), dual)


def certify_blocks(
    problem: HierarchicalProblem, blocks: Blocks, dual: Array | None = None, fitted: Array | None = None
) -> Certificate:
    """`certify` for arrays of the right shapes. `fitted`, if given, is `problem.fitted(*blocks)`."""
    if fitted is None:
        fitted = problem.fitted(*blocks)
    penalty = problem.penalty(*blocks)
    objective = problem.loss_at(fitted) + penalty
    if not objective < np.inf:
        return Certificate(np.inf, np.inf, np.inf, np.zeros(problem.n_rows))
    proposal = problem.dual_at(fitted) if dual is None else _admissible(problem, dual)
    gap, feasible = _gap(problem, problem.lambdas, fitted, penalty, proposal)
    # A point feasible for λ = 0 is feasible for any λ, and does not need Xᵀν resolved below rounding.
    if gap > 1e-8 * objective:
        significant = problem.significant_lambdas()
        if problem.free_level(significant) != problem.free_level():
            gap, feasible = min(
                (gap, feasible),
                _gap(problem, significant, fitted, penalty, proposal),
                key=lambda pair: pair[0],
            )
    if not gap <= objective:  # ν = 0 proves that no objective is negative
        gap, feasible = objective, np.zeros(problem.n_rows)
    return Certificate(objective, gap, gap and gap / max(objective, problem.objective_floor), feasible)


def _gap(
    problem: HierarchicalProblem, lambdas: Lambdas, fitted: Array, penalty: float, dual: Array
) -> tuple[float, Array]:
    level = problem.free_level(lambdas)
    if level is not None:
        dual = _project(problem, level, fitted, dual)
    norms, _, largest = problem.measure(problem.correlations(dual), dual=True)
    ridges = (None, problem.attribute_ridge, problem.user_ridge or None)
    # The projection has zeroed the correlations of its level, and with them those of the coarser levels.
    bounded = range(0 if level is None else level + 1, 3)

    shrink = 1.0
    for block in bounded:
        ridge = ridges[block]  # a group with a ridge has no constraint
        worst = largest[block] if ridge is None else (norms[block] * (ridge == 0)).max()
        if worst * shrink > lambdas[block]:
            shrink = lambdas[block] / worst
    dual = shrink * dual

    gap = problem.total(problem.loss_function.mismatch(problem.y, fitted, _unweighted(problem, dual)))
    gap += penalty - np.add.reduce(dual * fitted)
    for block in bounded:
        if (ridge := ridges[block]) is not None:
            excess = np.maximum(shrink * norms[block] - lambdas[block], 0.0)
            gap += (np.square(excess) / np.where(ridge == 0, np.inf, 4 * ridge)).sum()
    return max(float(gap), 0.0), dual


def _unweighted(problem: HierarchicalProblem, dual: Array) -> Array:
    weight = problem.sample_weight
    return dual if weight is None else dual / np.where(weight > 0, weight, np.inf)


def _admissible(problem: HierarchicalProblem, dual: Array) -> Array:
    return problem.weighted(problem.loss_function.admissible(problem.y, _unweighted(problem, dual)))


def _project(problem: HierarchicalProblem, level: int, fitted: Array, dual: Array) -> Array:
    """ν made orthogonal to the columns that a free block reaches, or 0 if that fails.

    Rows move in proportion to the loss's curvature, which keeps a logistic α inside [0, 1].
    """
    curvature = problem.weighted(problem.loss_function.curvature(problem.y, fitted))
    uniform = curvature.min() == curvature.max() > 0
    spanned = [(rows, basis) for _, rows, basis in spans.counted_bases(problem, level)]
    dual, size = dual.copy(), 0.0
    for rows, basis in spanned:
        moves = basis
        if not uniform:
            moves = curvature[rows][..., None] * basis
            moves = moves @ np.linalg.pinv(basis.mT @ moves, hermitian=True)
        part = dual[rows][..., None]
        for _ in range(2):  # the second pass removes the first one's rounding
            before, part = part, part - moves @ (basis.mT @ part)
        dual[rows], size = part[..., 0], max(size, np.abs(before).max())
    dual = _admissible(problem, dual)
    left = max(np.abs(basis.mT @ dual[rows][..., None]).max() for rows, basis in spanned)
    return dual if left <= 1e-12 * size else np.zeros_like(dual)
