"""`check` against the user's own CVXPY model, for what terms cannot say.

A broken constraint or a better feasible point proves an answer wrong. Nothing here proves one right.
"""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.status import SolverError
from c2s_cvx.testing.verdicts.bounds import Tolerance, accuracy_for
from c2s_cvx.testing.verdicts.convex_check import CONIC_ROUNDING, natural_sizes
from c2s_cvx.testing.verdicts.report import Basis, Report, Verdict

Reference = Callable[[Problem], Any]

_PROBES = 3


def check_against(problem: Problem, point: Point, reference: Reference, tolerance: Tolerance) -> Report:
    """Compare a point with what a conic solver finds for `reference(problem)`."""
    from c2s_cvx._support import conic

    model, tol = _Model(problem, reference(problem)), tolerance.tol
    try:
        conic.run(model.cvxpy, conic.solver_name(None), accuracy_for(tol) / 100)
    except SolverError as error:
        return Report(
            Verdict.UNDECIDED, tol, reason=f"The reference has no solution: {error}", basis=Basis.REFERENCE
        )
    rival = model.solution()
    with np.errstate(all="ignore"):  # a point may lie outside the domain of a logarithm or a root
        model.measure_constraints(rival)
        objective, gained, breach = model.evaluate(point, max(tol, CONIC_ROUNDING))
        best, rivals_gain, rivals_breach = model.evaluate(rival, CONIC_ROUNDING)
    if breach:
        return Report(Verdict.INVALID, tol, reason=breach)
    # Each point is charged for whatever it may have gained by crossing a constraint within the slack.
    lead, allowed = objective - (best + rivals_gain), max(tol * abs(best), tolerance.atol)
    verdict, reason = Verdict.AGREES, None
    if rivals_breach:
        verdict, reason = Verdict.UNDECIDED, f"The conic solver's own point is not feasible: {rivals_breach}."
    elif lead > allowed:
        verdict = Verdict.SUBOPTIMAL
    elif objective + gained < best - allowed or objective > best + allowed:
        verdict, reason = (
            Verdict.UNDECIDED,
            "The conic solver is not accurate enough on this model to compare with.",
        )
    scale = abs(best) or np.finfo(float).tiny
    return Report(
        verdict,
        tol,
        (max(lead, 0.0) / scale if verdict == Verdict.SUBOPTIMAL else 0.0, inf),
        objective,
        reason=reason,
        best_objective=best,
        excess=(objective - best) / scale,
        atol=tolerance.atol,
        basis=Basis.REFERENCE,
    )


class _Model:
    """A CVXPY problem whose variables stand for a problem's terms."""

    def __init__(self, problem: Problem, model: Any) -> None:
        import cvxpy as cp

        if not isinstance(model, cp.Problem):
            raise ValueError(f"reference must return a cvxpy.Problem, not {type(model).__name__}")
        if not (isinstance(model.objective, cp.Minimize) and model.is_dcp()):
            raise ValueError("reference must return a problem that minimises, and is convex by CVXPY's rules")
        self.problem, self.cvxpy = problem, model
        self.variables = {variable.name(): variable for variable in model.variables()}
        needed = {name for name, term in problem.terms.items() if not term.removed}
        if not needed <= self.variables.keys() <= problem.terms.keys() or len(self.variables) < len(
            model.variables()
        ):
            raise ValueError(
                "reference must have one variable for each term, named after it: "
                f"cp.Variable(shape, name=...). The terms are {list(problem.terms)}, "
                f"but its variables are {[each.name() for each in model.variables()]}"
            )
        for name, variable in self.variables.items():
            shape = problem.terms[name].shape
            if variable.shape != shape and not (
                1 in shape and variable.ndim < 2 and variable.size == max(shape)
            ):
                raise ValueError(
                    f"reference: variable {name!r} has shape {variable.shape}, but the term has {shape}"
                )
        self.sizes: dict[str, Array] = {}
        self.reaches: list[Array] = []

    def solution(self) -> Point:
        """The point that the variables hold."""
        return {
            name: np.reshape(each.value, self.problem.terms[name].shape)
            for name, each in self.variables.items()
        }

    def measure_constraints(self, solution: Point) -> None:
        """Find how far each constraint's sides move over weights of the usual size: a breach's scale."""
        self.sizes = {
            name: np.maximum(natural_sizes(self.problem, name), np.abs(W)) for name, W in solution.items()
        }
        random, values = np.random.default_rng(0), []
        for probe in range(_PROBES + 1):
            self._assign(
                {name: size * random.random(size.shape) * (probe > 0) for name, size in self.sizes.items()}
            )
            values.append(
                [[np.asarray(side.value, float) for side in each.args] for each in self.cvxpy.constraints]
            )
        for constraint, (at_zero, *others) in zip(
            self.cvxpy.constraints, zip(*values, strict=True), strict=True
        ):
            moves = [
                np.abs(side - start) for sides in others for side, start in zip(sides, at_zero, strict=True)
            ]
            moves = [np.nan_to_num(move, posinf=0.0) for move in moves]
            shape = np.shape(constraint.residual)
            self.reaches.append(
                np.max(
                    [move if move.shape == shape else np.full(shape, move.max()) for move in moves], axis=0
                )
            )

    def evaluate(self, point: Point, slack: float) -> tuple[float, float, str | None]:
        """The objective, what crossing constraints may have saved, and the first breach beyond `slack`."""
        self._assign(point)
        for name, projected in self.solution().items():
            if (np.abs(projected - point[name]) > slack * self.sizes[name]).any():
                return inf, 0.0, f"{name} breaks what its variable declares, such as its sign or its bounds"
        for name in self.problem.terms.keys() - self.variables.keys():
            if name in point and point[name].any():
                return inf, 0.0, f"{name} is not zero, but its infinite strength removes it"
        gain = 0.0
        for number, (constraint, reach) in enumerate(zip(self.cvxpy.constraints, self.reaches, strict=True)):
            residual = np.abs(constraint.residual)
            if not (residual <= slack * reach).all():
                return (
                    inf,
                    0.0,
                    f"it breaks constraint {number}, {str(constraint)[:80]}, by {residual.max():.3g}",
                )
            prices = [np.abs(each.value) for each in constraint.dual_variables if each.value is not None]
            gain += sum(
                float(np.sum(price * residual if price.shape == residual.shape else price * residual.max()))
                for price in prices
            )
        objective = float(self.cvxpy.objective.value)
        return (
            objective,
            gain,
            None if np.isfinite(objective) else "the reference's objective is not finite there",
        )

    def _assign(self, point: Point) -> None:
        for name, variable in self.variables.items():
            variable.value = variable.project(point[name].reshape(variable.shape))
