"""CVXPY models of the convex subproblems: as the equations read, and scaled for repeated solves."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from c2s_cvx._support import conic
from c2s_cvx._support.validation import Array, TooLargeError
from c2s_cvx.losses import Squared
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import FitSubproblem, ScaleSubproblem, Subproblem

MAX_COEFFICIENTS = 20_000_000
_BYTES_PER_COEFFICIENT = 400  # CVXPY's copies and the solver's factor


@dataclass(frozen=True)
class BlockModel:
    """`problem` minimises the subproblem's objective over `variable`, in the data's own units."""

    problem: cp.Problem
    variable: cp.Variable


def plain_model(subproblem: Subproblem) -> BlockModel:
    """The subproblem as its equation reads, with no constraint but the variable's sign."""
    x = cp.Variable(subproblem.shape, name=subproblem.block, nonneg=subproblem.nonnegative)
    if isinstance(subproblem, ScaleSubproblem):
        used = np.nonzero(subproblem.numerators)
        objective = subproblem.weight * cp.sum(x**subproblem.power)
        if len(used[0]):
            objective += subproblem.numerators[used] @ x[used] ** -subproblem.inverse_power
        return BlockModel(cp.Problem(cp.Minimize(objective)), x)
    assert isinstance(subproblem, FitSubproblem)
    problem = subproblem.problem
    _require_size(problem, sum(X.size for X in problem.Xs) * problem.n_topics)
    Theta = _theta(subproblem, x, _coefficients(subproblem))
    fitted = cp.hstack([X @ Theta[:, task] / problem.n_views for task, X in enumerate(problem.Xs)])
    loss = problem.loss_function.expression(problem.rows.y, fitted)
    return BlockModel(cp.Problem(cp.Minimize(loss + subproblem.weight * _penalty(subproblem, x))), x)


def _require_size(problem: SplitProblem, entries: int) -> None:
    entries += problem.n_features * problem.n_topics * problem.n_tasks
    if entries > MAX_COEFFICIENTS:
        raise TooLargeError(
            f"the CVXPY model would have {entries:,} coefficients and need about "
            f"{entries * _BYTES_PER_COEFFICIENT / 1e9:,.0f} GB; the limit is {MAX_COEFFICIENTS:,}. "
            'Use method="fast"'
        )


def _coefficients(subproblem: FitSubproblem) -> list[Array]:
    """The fixed variables multiplied out, since a parameter may not multiply another."""
    problem, fixed = subproblem.problem, subproblem.fixed
    if subproblem.block == "H":
        return [fixed["A"] * problem.penalty.expand(fixed["B"])]
    if subproblem.block == "B":
        products = (np.einsum("ik,kt->itk", fixed["A"][view], fixed["H"]) for view in problem.penalty.views)
        return [product.reshape(-1, problem.n_topics) for product in products]
    B = fixed.get("B", np.ones(problem.shape_of("B")))
    return [beta[:, None] * fixed["H"] for beta in B]


def _theta(subproblem: FitSubproblem, x: cp.Variable, coefficients: list[Any]) -> Any:
    """Θ = (A ∘ B) H as an expression in x."""
    problem = subproblem.problem
    if subproblem.block == "H":
        return coefficients[0] @ x
    if subproblem.block == "B":
        entries = cp.hstack([product @ x[view] for view, product in enumerate(coefficients)])
        return cp.reshape(entries, problem.shape_of("Theta"), order="C")
    return cp.vstack([x[view] @ BH for view, BH in zip(problem.penalty.views, coefficients, strict=True)])


def _penalty(subproblem: FitSubproblem, x: cp.Variable) -> Any:
    if subproblem.block == "W":
        return sum(cp.sum(cp.norm(x[view], 2, axis=0)) for view in subproblem.problem.penalty.views)
    if subproblem.power == 2:
        return cp.sum_squares(x)
    return cp.sum(x if subproblem.nonnegative else cp.abs(x))


class CompiledModel:
    """One block's model, compiled once and solved for any values of the fixed variables."""

    def __init__(self, subproblem: FitSubproblem, solver: str) -> None:
        problem, self.solver = subproblem.problem, solver
        rows, self.squared = problem.rows, isinstance(problem.loss_function, Squared)
        height = problem.n_features if self.squared else len(rows.y)
        _require_size(problem, sum(min(len(X), height) for X in problem.Xs) * problem.n_features)
        designs, targets = list(rows.designs), problem.ys
        self.unit = 1.0  # of the fitted values
        if self.squared:  # only the part of y that X can reach matters
            self.unit = np.sqrt(problem.null_objective / len(rows.y)) or 1.0
            bases, designs = map(list, zip(*map(np.linalg.qr, designs), strict=True))
            self.bases = bases * (problem.n_tasks // len(bases))
            targets = [y @ Q / self.unit for Q, y in zip(self.bases, targets, strict=True)]
        self.targets = targets
        norms = np.sqrt(sum(np.square(X).sum(axis=0) for X in designs) / sum(map(len, rows.designs)))
        designs = [X / np.where(norms > 0, norms, 1.0) for X in designs] * (problem.n_tasks // len(designs))
        self.column_norms = norms / problem.n_views / self.unit

        self.x = cp.Variable(subproblem.shape, nonneg=subproblem.nonnegative)
        self.parameters = [cp.Parameter(values.shape) for values in _coefficients(subproblem)]
        self.weight = cp.Parameter(nonneg=True)
        self.largest_norm = self.column_norms.max() or 1.0
        relative_norms = self.column_norms[:, None] / self.largest_norm
        Theta, fitted = cp.Variable(problem.shape_of("Theta")), cp.Variable(sum(map(len, targets)))
        self.link = fitted == cp.hstack([X @ Theta[:, task] for task, X in enumerate(designs)])
        factorised = Theta == cp.multiply(relative_norms, _theta(subproblem, self.x, self.parameters))
        loss = problem.loss_function.expression(np.concatenate(targets), fitted)
        objective = cp.Minimize(loss + self.weight * _penalty(subproblem, self.x))
        self.model = cp.Problem(objective, [self.link, factorised])

    def solve(
        self, subproblem: FitSubproblem, accuracy: float = 1e-11, max_iter: int | None = None
    ) -> tuple[Array, Array]:
        """The solver's point and its dual vector over the raw rows. Neither is vouched for."""
        problem, coefficients = subproblem.problem, _coefficients(subproblem)
        # The unit of x: one that moves the fitted values, or else the penalty, by about 1.
        reach = self.largest_norm * max(np.abs(values).max() for values in coefficients)
        weight = subproblem.weight / self.unit**2
        scale = 1 / max(reach, weight ** (1 / subproblem.power))
        for parameter, values in zip(self.parameters, coefficients, strict=True):
            parameter.value = values * (scale * self.largest_norm)
        self.weight.value = weight * scale**subproblem.power
        conic.run(self.model, self.solver, accuracy, max_iter)
        x, dual = scale * self.x.value, np.ravel(self.link.dual_value)
        if self.squared:
            parts = np.split(dual, np.cumsum([len(z) for z in self.targets])[:-1])
            tasks = zip(problem.ys, self.bases, parts, self.targets, strict=True)
            dual = np.concatenate([2 * y + self.unit * (Q @ (part - 2 * z)) for y, Q, part, z in tasks])
        return (np.maximum(x, 0.0) if subproblem.nonnegative else x), dual


def solve_scales(subproblem: ScaleSubproblem, solver: str, max_iter: int | None = None) -> Array:
    """B or ρ given W. Each entry is a problem of its own, solved in units that make both terms equal at 1."""
    inverse_power, power = subproblem.inverse_power, subproblem.power
    units = (subproblem.numerators / subproblem.weight) ** (1 / (inverse_power + power))
    x = cp.Variable(subproblem.shape)
    conic.run(cp.Problem(cp.Minimize(cp.sum(x**-inverse_power + x**power))), solver, 1e-11, max_iter)
    return units * np.maximum(x.value, 0.0)
