"""The CVXPY route: compress, scale, solve the cone program, polish."""

import numpy as np

from c2s_cvx._support import conic, validation
from c2s_cvx.convex.certificate import Certificate, certify_point
from c2s_cvx.convex.certificate.primal import UNDERFLOW
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.polish import polish
from c2s_cvx.convex.symbolic.model import merge_rows, require_small, unmerged_dual
from c2s_cvx.convex.symbolic.program import ConicAnswer, Scaled, solve_program
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.status import SolverError

_ZERO_IS_OPTIMAL = 1e-13  # a relative gap at zero that only rounding explains
_LEAST_SHARE = 1e-20  # of the objective at zero: a smaller one cannot serve as a unit
_BEFORE_NEWTON = 1e-8  # the accuracy from which Newton's method needs a step or two
_SHARP = 1e-12  # about the most that conic solvers reach
_OUT_OF_REACH = 100.0  # times the largest correlation that a column could have with the dual point at zero
# Whether each column is scaled by itself, and what share of the lowest objective so far counts as 1 a row.
# The first nearly always does. Conic solvers are erratic on badly scaled problems, so the others differ.
_SCALINGS = ((True, 1.0), (False, 1.0), (True, 1e-3), (True, 1e3), (False, 1e3))


class ConicSolver:
    """Solve with a conic solver of CVXPY's. Such solvers take no starting point.

    Without `polish` the answer is the solver's own point, and the polish only supplies a dual point for it.
    """

    def __init__(self, solver: str | None = None, polish: bool = True) -> None:
        validation.choice("polish", polish, (True, False))
        self.solver = conic.solver_name(solver)
        self.polish = polish

    def __call__(self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        require_small(problem)
        zero = certify_point(problem, problem.zero_point(), None, _ZERO_IS_OPTIMAL)
        has_weights = not all(term.removed for term in problem.terms.values())
        if zero.relative_gap <= _ZERO_IS_OPTIMAL or zero.objective < UNDERFLOW or not has_weights:
            return Outcome(problem.zero_point(), zero, [zero.objective])
        smaller = merge_rows(_without_vanishing_terms(problem))
        lowest = zero.objective
        stages = (self.solver, "polish") if self.polish else (self.solver,)
        accuracy = _BEFORE_NEWTON if self.polish and isinstance(problem.loss_function, SmoothLoss) else _SHARP
        # ECOS puts a sum of squares in a cone, and needs far fewer iterations if that sum is near 1.
        in_total = self.solver == "ECOS" and problem.loss_function.quadratic
        outcomes = []
        failures = []
        for per_column, share in _SCALINGS:
            scaled = Scaled(smaller, share * lowest, per_column, in_total)
            try:
                answer = scaled.restore(solve_program(scaled.problem, self.solver, accuracy, max_iter))
            except SolverError as error:
                failures.append(error)
                continue
            if answer.exhausted and max_iter:
                point = problem.zero_point() | answer.point
                certificate = certify_point(problem, point, answer.dual, tol)
                return Outcome(point, certificate, [zero.objective, certificate.objective], True, stages[:1])
            point, certificate = self._finish(problem, smaller, answer, tol)
            outcomes.append(
                Outcome(point, certificate, [zero.objective, certificate.objective], False, stages)
            )
            if certificate.relative_gap <= tol:
                return outcomes[-1]
            lowest = min(lowest, max(certificate.objective, _LEAST_SHARE * zero.objective))
            accuracy = _SHARP
        if not outcomes:
            raise failures[0]
        return min(outcomes, key=lambda outcome: outcome.certificate.gap)

    def _finish(
        self, problem: SumOfTerms, smaller: SumOfTerms, answer: ConicAnswer, tol: float
    ) -> tuple[Point, Certificate]:
        """Polish on the smaller problem, where that is cheaper, and judge on the raw rows."""
        own = problem.zero_point() | answer.point
        sharp = tol if self.polish else tol / 100
        point, certificate = polish(smaller, answer.point, sharp, answer.dual)
        if smaller is not problem:
            point = own | point
            dual = unmerged_dual(_without_vanishing_terms(problem), certificate.dual)
            certificate = certify_point(problem, point, dual, sharp)
            if certificate.relative_gap > sharp:
                # Merging leaves rounding noise where rows are dependent, and free weights may have fitted it.
                point, certificate = polish(problem, min(point, own, key=problem.objective_at), sharp, dual)
        return (
            (point, certificate) if self.polish else (own, certify_point(problem, own, certificate.dual, tol))
        )


def _without_vanishing_terms(problem: SumOfTerms) -> SumOfTerms:
    """A strength that no correlation can come near counts as infinite: it would only spoil the scaling."""
    reach = (
        _OUT_OF_REACH * np.linalg.norm(problem.dual_at(np.zeros(problem.n_rows))) * problem.rows.column_norms
    )
    terms = {
        name: term.with_strength(np.inf)
        if term.strength > term.dual_norm(np.broadcast_to(reach[term.columns, None], term.shape))
        else term
        for name, term in problem.terms.items()
    }
    if all(term.strength < np.inf for term in terms.values()):
        return problem
    kept = {name: term for name, term in terms.items() if not term.removed}
    return SumOfTerms.from_parts(problem.data, kept or terms, problem.loss_function)
