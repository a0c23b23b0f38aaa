"""The CVXPY route: compress, scale, solve the cone program, polish."""

from c2s_cvx._support import conic, validation
from c2s_cvx.convex.certificate import Certificate, certify_point
from c2s_cvx.convex.certificate.primal import UNDERFLOW
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.polish import polish
from c2s_cvx.convex.symbolic.compression import Compressed
from c2s_cvx.convex.symbolic.limits import require_small
from c2s_cvx.convex.symbolic.program import ConicAnswer, solve_program
from c2s_cvx.convex.symbolic.scaling import Scaled
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.status import SolverError

_ZERO_IS_OPTIMAL = 1e-13  # a relative gap at zero that only rounding explains
_LEAST_SHARE = 1e-20  # of the objective at zero, for the same purpose
_BEFORE_NEWTON = 1e-8  # the accuracy from which Newton's method needs a step or two
_SHARP = 1e-12
# Whether each column is scaled by itself, and what share of the lowest objective so far counts as 1 a row.
# The first nearly always does. Conic solvers are erratic on badly scaled problems, so the others differ.
_SCALINGS = ((True, 1.0), (False, 1.0), (True, 1e-3), (True, 1e3), (False, 1e3))


class ConicSolver:
    """Solve with a conic solver of CVXPY's. Such solvers take no starting point.

    Without `polish` the answer is the solver's own point, and the polish only supplies a dual point for it.
    """

    def __init__(self, solver: str | None = None, polish: bool = True) -> None:
        validation.choice("polish", polish, (True, False))
        self.solver, self.polish = conic.solver_name(solver), polish

    def __call__(self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        require_small(problem)
        zero = certify_point(problem, problem.zero_point(), None, _ZERO_IS_OPTIMAL)
        has_weights = not all(term.removed for term in problem.terms.values())
        if zero.relative_gap <= _ZERO_IS_OPTIMAL or zero.objective < UNDERFLOW or not has_weights:
            return Outcome(problem.zero_point(), zero, [zero.objective])
        compressed, lowest = Compressed(problem), zero.objective
        stages = (self.solver, "polish") if self.polish else (self.solver,)
        accuracy = _BEFORE_NEWTON if self.polish and isinstance(problem.loss_function, SmoothLoss) else _SHARP
        # ECOS puts a sum of squares in a cone, and needs far fewer iterations if that sum is near 1.
        in_total = self.solver == "ECOS" and problem.loss_function.quadratic
        outcomes, failures = [], []
        for per_column, share in _SCALINGS:
            scaled = Scaled(compressed.problem, share * lowest, per_column, in_total)
            try:
                answer = scaled.restore(solve_program(scaled.problem, self.solver, accuracy, max_iter))
            except SolverError as error:
                failures.append(error)
                continue
            if answer.exhausted and max_iter:
                point = compressed.restore(answer.point)
                certificate = certify_point(problem, point, answer.dual, tol)
                return Outcome(point, certificate, [zero.objective, certificate.objective], True, stages[:1])
            point, certificate = self._finish(problem, compressed, answer, tol)
            outcomes.append(
                Outcome(point, certificate, [zero.objective, certificate.objective], False, stages)
            )
            if certificate.relative_gap <= tol:
                return outcomes[-1]
            lowest, accuracy = min(lowest, max(certificate.objective, _LEAST_SHARE * zero.objective)), _SHARP
        if not outcomes:
            raise failures[0]
        return min(outcomes, key=lambda outcome: outcome.certificate.gap)

    def _finish(
        self, problem: SumOfTerms, compressed: Compressed, answer: ConicAnswer, tol: float
    ) -> tuple[Point, Certificate]:
        """Polish on the compressed problem, where that is cheaper, and judge on the raw rows."""
        point, dual = answer.point, answer.dual
        sharp = tol if self.polish else tol / 100
        if compressed.problem is not problem:
            point, found = polish(compressed.problem, point, sharp, dual)
            certificate = certify_point(problem, point := compressed.restore(point), None, sharp)
            if certificate.relative_gap > sharp:
                certificate = certify_point(
                    problem, point, dual := compressed.restore_dual(found.dual), sharp
                )
            # Merging leaves rounding noise where rows are dependent, and free weights may have fitted it.
            own = compressed.restore(answer.point)
            if certificate.relative_gap > sharp and problem.objective_at(own) < certificate.objective:
                point, dual = own, None
        if compressed.problem is problem or certificate.relative_gap > sharp:
            point, certificate = polish(problem, point, sharp, dual)
        if self.polish:
            return point, certificate
        own = compressed.restore(answer.point)
        return own, certify_point(problem, own, certificate.dual, tol)
