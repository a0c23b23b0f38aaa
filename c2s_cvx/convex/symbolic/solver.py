"""The CVXPY route: scale, solve the cone program, polish."""

from typing import Any

import cvxpy as cp
import numpy as np

from c2s_cvx._support import conic
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.convex.polish import polish_blocks as polish
from c2s_cvx.convex.symbolic import model as cvxpy_model
from c2s_cvx.convex.three_blocks import Outcome, certify_blocks, on_points
from c2s_cvx.status import SolverError


class ConicSolver:
    """Solve with a conic solver of CVXPY's. Such solvers take no starting point."""

    def __init__(self, solver: str | None = None) -> None:
        self.solver = conic.solver_name(solver)

    @on_points
    def __call__(
        self, problem: HierarchicalProblem, tol: float, max_iter: int | None, start: Blocks | None
    ) -> Outcome:
        cvxpy_model.require_small(problem)
        zero = certify_blocks(problem, problem.zeros())
        if all(np.greater_equal(problem.lambdas, problem.lambda_max())):
            return Outcome(problem.zeros(), zero, [zero.objective])
        outcomes, failures = [], []
        # The polish usually finishes a modest solve. Later attempts are for badly scaled problems.
        for accuracy, per_column, size in (
            (1e-8, False, 1.0),
            (1e-12, True, 1.0),
            (1e-12, False, 1e3),
            (1e-7, True, 1e3),
        ):
            try:
                blocks, limited = self._solve(problem, accuracy, per_column, size, max_iter)
            except SolverError as error:
                failures.append(error)
                continue
            if limited and max_iter:
                certificate = certify_blocks(problem, blocks, None, tol)
                return Outcome(blocks, certificate, [zero.objective, certificate.objective], exhausted=True)
            blocks, certificate = polish(problem, blocks, tol)
            outcomes.append(Outcome(blocks, certificate, [zero.objective, certificate.objective]))
            if certificate.relative_gap <= tol:
                break
        if not outcomes:
            raise failures[0]
        return min(outcomes, key=lambda outcome: outcome.certificate.gap)

    def _solve(
        self,
        problem: HierarchicalProblem,
        accuracy: float,
        per_column: bool,
        size: float,
        max_iter: int | None,
    ) -> tuple[Blocks, bool]:
        """Solve in units where the loss at zero is size² and the largest column, or each, has length 1."""
        scaled, unit, lengths = _rescaled(problem, size)
        stretch = (1 / np.where(lengths > 0, lengths, 1.0) if per_column else np.ones_like(lengths))[:, None]
        present = [strength < np.inf for strength in scaled.lambdas]

        def block(level: int, columns: int) -> Any:
            shape = (problem.n_features, columns)
            return (
                cp.multiply(stretch, cp.Variable(shape)) if present[level] else cp.Constant(np.zeros(shape))
            )

        # With V = θ + P as the variable, θ is not coupled to every row, and the system stays sparse.
        theta, U = block(0, 1), block(2, problem.n_tasks)
        spread = theta @ np.ones((1, problem.n_attributes))
        V = block(1, problem.n_attributes) if present[1] else spread
        P = V - spread if present[1] else block(1, problem.n_attributes)
        model = cp.Problem(
            cp.Minimize(cvxpy_model.loss(scaled, V, U)[0] + cvxpy_model.penalty(scaled, theta, P, U))
        )
        conic.run(model, self.solver, accuracy, max_iter)
        values = [unit * np.asarray(part.value) for part in (theta, P, U)]
        if not all(np.abs(value).max() < 1e50 for value in values):
            raise SolverError(f'{self.solver} diverged on this problem. Try another solver, or method="fast"')
        return (values[0][:, 0], values[1], values[2]), model.status == cp.USER_LIMIT


def _rescaled(problem: HierarchicalProblem, size: float) -> tuple[HierarchicalProblem, float, Array]:
    """The same problem in better units, the factor that takes its weights back, and its column lengths."""
    weight = problem.weighted(np.ones(problem.n_rows))
    squared = problem.loss == "squared"
    total = problem.loss_at(np.zeros(problem.n_rows))
    y_unit = np.sqrt(total) / size if squared else 1.0
    loss_unit = y_unit**2 if squared else weight.mean() / size
    lengths = np.sqrt(weight @ np.square(problem.X) / (1.0 if squared else weight.sum()))
    unit = y_unit / lengths.max()
    scales = problem.feature_scales

    # No optimal dual point can reach a λ above this, so its block is zero.
    reach = np.linalg.norm(lengths) * (2 * np.sqrt(total) if squared else weight.sum())
    reaches = (reach, reach, reach * (1.0 if scales is None else scales.max()))
    free = problem.free_level() or 0  # a free block absorbs the coarser ones
    lambdas = [
        np.inf if strength > reaches[level] * (1 + 1e-9) or level < free else strength * unit / loss_unit
        for level, strength in enumerate(problem.lambdas)
    ]
    scaled = HierarchicalProblem(
        problem.X / lengths.max(),
        problem.y / y_unit,
        problem.attribute_index,
        problem.task_index,
        lambdas,
        sample_weight=weight * (y_unit**2 / loss_unit),
        loss=problem.loss,
        feature_scales=scales,
        user_ridge=problem.user_ridge * unit**2 / loss_unit,
        attribute_ridge=None
        if problem.attribute_ridge is None
        else problem.attribute_ridge * unit**2 / loss_unit,
    )
    return scaled, unit, lengths / lengths.max()
