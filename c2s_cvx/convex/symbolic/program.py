"""One run of a conic solver on the model, in variables that keep its linear systems sparse."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

from c2s_cvx._support import conic
from c2s_cvx._support.validation import MAX_MAGNITUDE, Array
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.symbolic import limits, model
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.status import SolverError

_SMALL_BLOCK = 100


class ConicAnswer(NamedTuple):
    """A solver's own point, which nobody has judged. `dual` is given for a loss with a kink."""

    point: Point
    dual: Array | None
    exhausted: bool


def solve_program(problem: SumOfTerms, solver: str, accuracy: float, max_iter: int | None) -> ConicAnswer:
    """Raises `SolverError` if the solver returns no usable point."""
    weights, fitted = _nested_variables(problem)
    links = []
    if not isinstance(problem.loss_function, SmoothLoss):  # no gradient gives ν, so a multiplier has to
        stand_in = cp.Variable(problem.n_rows)
        fitted, links = stand_in, [stand_in == fitted]
    _, penalties, declared = model.declare(problem, weights, fitted)
    semidefinite = [name for name, penalty in penalties.items() if cp.normNuc in penalty.atoms()]
    for name in semidefinite:
        _require_semidefinite_cone(name, problem.terms[name].shape, solver)
    program = cp.Problem(declared.objective, [*declared.constraints, *links])
    widest = max(sides.max() for sides, _ in limits.dense_blocks(problem))
    conic.run(program, solver, accuracy, max_iter, small_blocks=widest <= _SMALL_BLOCK and not semidefinite)
    point = {name: problem.terms[name].feasible(W.value) for name, W in weights.items()}
    if not all(np.abs(W).max() < MAX_MAGNITUDE for W in point.values()):
        raise SolverError(f'{solver} diverged on this problem. Try another solver, or method="fast"')
    return ConicAnswer(
        point, np.ravel(links[0].dual_value) if links else None, program.status == cp.USER_LIMIT
    )


def _nested_variables(problem: SumOfTerms) -> tuple[model.Expressions, Any]:
    """Each term's weights, and the fitted values.

    The variables are running totals down each chain of nested terms, and a term's weights are the difference
    of two. The rows then meet the finest total alone, and each level only its neighbours.
    """
    weights, fitted = {}, 0
    for rows, finest, members in problem.design.chains:
        totals: dict[str, Any] = {}
        for name in reversed(members):  # from coarse to fine
            term = problem.terms[name]
            weights[name] = total = cp.Variable(term.shape, name=name)
            total.value = np.zeros(term.shape)  # between two free terms it appears nowhere, and stays so
            for coarser in list(totals):
                if (parents := term.grouping.parents(problem.terms[coarser].grouping)) is not None:
                    weights[name] = weights[name] - model.inherited(totals.pop(coarser), parents)
            totals[name] = total
        (total,) = totals.values()
        fitted += rows.by_group(finest) @ cp.vec(total, order="F")
    return weights, fitted


def _require_semidefinite_cone(name: str, shape: tuple[int, int], solver: str) -> None:
    if not any("PSD" in cone.__name__ for cone in SOLVER_MAP_CONIC[solver].SUPPORTED_CONSTRAINTS):
        raise ValueError(
            f"term {name!r}: the nuclear norm needs a semidefinite cone, which {solver} does not have. "
            'Use solver="CLARABEL" or "SCS", or method="fast"'
        )
    if solver != cp.SCS:
        what = f"features plus groups in the semidefinite cone of term {name!r}"
        limits.require_within(what, sum(shape), limits.MAX_SEMIDEFINITE_SIDE, ', or solver="SCS"')
