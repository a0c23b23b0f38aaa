"""The dual problem as a textbook states it: on a dense X, with no care for rounding or for speed."""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.problem import Problem
from c2s_cvx.testing.claims import textbook


def value(problem: Problem, dual: Array) -> float:
    """The dual function at a feasible ν: minus the conjugates of the loss and of the ridges."""
    formulas = textbook.formulas(problem.loss_function, problem.y)
    total = problem.total(
        formulas.dual_value(np.clip(problem.unweighted(dual), formulas.lowest, formulas.highest))
    )
    for term in problem.terms.values():
        for ridge in set(np.atleast_1d(term.ridge).tolist()) - {0.0}:
            total -= _distance(problem, term, dual, ridge) ** 2 / (4 * ridge)
    return total


def violations(problem: Problem, dual: Array) -> dict[str, float]:
    """For each term, how far ν is from its constraint. Features with a ridge have none."""
    return {name: _distance(problem, term, dual, 0.0) for name, term in problem.terms.items()}


def inadmissible(problem: Problem, dual: Array) -> float:
    """How far ν lies outside the range on which the loss's conjugate is finite, as a share of its size."""
    formulas = textbook.formulas(problem.loss_function, problem.y)
    nearest = problem.weighted(np.clip(problem.unweighted(dual), formulas.lowest, formulas.highest))
    return float(np.abs(dual - nearest).max() / (np.abs(dual).max() or 1.0))


def _distance(problem: Problem, term: BoundTerm, dual: Array, ridge: float) -> float:
    """How far Xᵀν is from the ball of the term's dual norm, on the features that have this ridge."""
    members = np.eye(term.shape[1])[term.grouping.index]
    G = problem.rows.dense()[:, term.columns].T @ (dual[:, None] * members)
    G = G * (term.ridge_column == ridge) * (1.0 if term.scales is None else term.scales[:, None])
    if term.nonnegative:
        G = np.maximum(G, 0.0)
    return float(np.linalg.norm(G)) if term.penalty is None else textbook.distance_beyond(term.penalty, G)
