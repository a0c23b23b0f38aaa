"""method="cvxpy" for the convex subproblems: compressed, scaled, and without the entries that stay zero."""

from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from c2s_cvx._support import conic
from c2s_cvx._support.validation import Array
from c2s_cvx.split.solution import BlockSolution, conclude_block
from c2s_cvx.split.subproblems import FitSubproblem, ScaleSubproblem, Subproblem
from c2s_cvx.split.symbolic.compression import CompressedRows
from c2s_cvx.status import SolverError

NEGLIGIBLE = 1e-6  # an entry this far below the largest may be an interior-point method's zero
_ACCURACY = 1e-11


def solve_block(
    subproblem: Subproblem, solver: str | None, tol: float, max_iter: int | None
) -> BlockSolution:
    """One convex subproblem through its CVXPY model. `max_iter` limits the conic solver."""
    solver = conic.solver_name(solver)
    if isinstance(subproblem, ScaleSubproblem):
        return conclude_block(
            subproblem, _solve_scales(subproblem, solver, max_iter), None, tol, bool(max_iter)
        )
    assert isinstance(subproblem, FitSubproblem)
    model = ConicBlock(subproblem, CompressedRows(subproblem.problem), solver)
    return conclude_block(subproblem, *model.solve_sharply(tol, max_iter), tol, bool(max_iter))


class ConicBlock:
    """A subproblem in the entries that reach the fitted values, or in those of them that `wanted` marks."""

    def __init__(
        self, subproblem: FitSubproblem, rows: CompressedRows, solver: str, wanted: np.ndarray | bool = True
    ) -> None:
        problem, self.subproblem, self.solver = subproblem.problem, subproblem, solver
        self.entries = subproblem.live_entries() & wanted
        if not self.entries.any():
            return
        self.design = design = rows.design(subproblem, self.entries)
        # Fitted values are in units of y's size. An entry's unit moves them, or else the penalty, by about 1.
        self.unit = 1.0
        if problem.is_least_squares:
            self.unit = np.sqrt(problem.null_objective / len(problem.rows.y)) or 1.0
        weight, rows_per_task = subproblem.weight / self.unit**2, len(problem.rows.y) / problem.n_tasks
        reach = design.column_norms() / (self.unit * np.sqrt(rows_per_task))
        self.scales = 1 / np.maximum(reach, weight ** (1 / subproblem.power))

        self.x = cp.Variable(len(self.scales), nonneg=subproblem.nonnegative)
        fitted, constraints = cp.Variable(len(design.targets)), []
        if design.inner is None:
            self.link = fitted == (design.outer * (self.scales / self.unit)) @ self.x
        else:
            sizes = np.sqrt((design.outer**2).sum(axis=0) / rows_per_task)
            sizes, by_task = np.where(sizes > 0, sizes, 1.0), cp.Variable(len(sizes))
            constraints.append(by_task == (design.inner * sizes[:, None] * self.scales) @ self.x)
            self.link = fitted == (design.outer * (1 / sizes)) @ by_task
        row_weights = None if problem.is_least_squares else problem.rows.weights
        loss = problem.loss_function.expression(design.targets / self.unit, fitted, row_weights)
        self.model = cp.Problem(cp.Minimize(loss + self._penalty(weight)), [self.link, *constraints])

    def _penalty(self, weight: float) -> Any:
        subproblem, x = self.subproblem, self.x
        if subproblem.power == 2:
            return (weight * self.scales**2) @ cp.square(x)
        if subproblem.block != "W":
            return (weight * self.scales) @ (x if subproblem.nonnegative else cp.abs(x))
        features, topics = np.nonzero(self.entries)
        blocks = subproblem.problem.penalty.view_of[features] * subproblem.shape[1] + topics
        members = (np.flatnonzero(blocks == block) for block in np.unique(blocks))
        return sum(cp.norm(cp.multiply(weight * self.scales[each], x[each])) for each in members)

    def solve(self, accuracy: float, max_iter: int | None = None) -> tuple[Array, Array]:
        """The solver's point, with exact zeros where they are no worse, and its dual vector."""
        subproblem, x = self.subproblem, np.zeros(self.subproblem.shape)
        if not self.entries.any():
            return x, subproblem.own_dual(x)
        conic.run(self.model, self.solver, accuracy, max_iter)
        scaled = np.maximum(self.x.value, 0.0) if subproblem.nonnegative else self.x.value
        cleaned, dual, design = x.copy(), np.ravel(self.link.dual_value), self.design
        x[self.entries] = self.scales * scaled
        cleaned[self.entries] = x[self.entries] * (np.abs(scaled) > NEGLIGIBLE * np.abs(scaled).max())
        if subproblem.problem.is_least_squares:  # outside the compressed rows, ν is that of the point itself
            own = 2 * (design.targets - design.outer @ x[self.entries])
            dual = subproblem.own_dual(x) + design.lift(self.unit * dual - own)
        return min(np.zeros_like(x), cleaned, x, key=subproblem.objective), dual

    def solve_sharply(self, tol: float, max_iter: int | None = None) -> tuple[Array, Array]:
        """`solve` for a relative gap of `tol`, with the sharper of its dual vector and the point's own."""
        subproblem, accuracy = self.subproblem, min(_ACCURACY, 1e-3 * tol)
        x, dual = self.solve(accuracy, max_iter)
        # The solver's tolerances are absolute: too coarse for a tiny objective, or for tiny penalties.
        for factor in (1e-2, 1e-4):  # finer still, and rounding makes the answer worse
            if max_iter or subproblem.gap(x, dual) <= tol * subproblem.objective(x):
                break
            with suppress(SolverError):
                finer = self.solve(factor * accuracy, max_iter)
                x, dual = min((x, dual), finer, key=lambda pair: subproblem.gap(*pair))
        return x, min(dual, subproblem.own_dual(x), key=lambda candidate: subproblem.gap(x, candidate))


def _solve_scales(subproblem: ScaleSubproblem, solver: str, max_iter: int | None) -> Array:
    """B or ρ given W. Each entry is a problem of its own, solved in units that make both terms equal at 1."""
    inverse_power, power = subproblem.inverse_power, subproblem.power
    units = (subproblem.numerators / subproblem.weight) ** (1 / (inverse_power + power))
    x = cp.Variable(subproblem.shape)
    conic.run(cp.Problem(cp.Minimize(cp.sum(x**-inverse_power + x**power))), solver, _ACCURACY, max_iter)
    return units * np.maximum(x.value, 0.0)
