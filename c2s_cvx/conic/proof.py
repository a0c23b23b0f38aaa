"""The optimum of a `cvxpy.Problem` between a proven bound and a feasible point, and answers judged so."""

import warnings
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

import cvxpy as cp
import numpy as np

from c2s_cvx._support.validation import Array, TooLargeError, choice, number
from c2s_cvx.conic import search
from c2s_cvx.conic.answers import Evaluation, Values, declared, evaluate, read_answer
from c2s_cvx.conic.bound import NoProof, lower_bound
from c2s_cvx.conic.model import MAX_VARIABLES, Model, past
from c2s_cvx.status import ConvergenceWarning, SolverError, Status

DEFAULT_TOL = 1e-6
_LEAST_SLACK = 1e-9  # of a constraint's scale, however small `tol` is: doubles rarely meet an equation
_LEAST_SIZE = 1e-3  # of a variable's natural size: at the default tol, a conic solver's noise
_CLOSE_ENOUGH = 0.1  # of the allowed gap: the rest is left for the answer's own error


@dataclass(frozen=True, eq=False)
class ConicCertificate:
    """What is proven about an answer to a `cvxpy.Problem`.

    Attributes
    ----------
    status : Status
        "optimal" only if the answer is feasible and its gap meets the tolerance, and otherwise "stalled".
    objective : float
        From the problem's own expression. It is infinite for an answer that is not feasible.
    lower_bound, upper_bound : float
        The optimum lies between them. No feasible point passes the first, or the second where the problem
        maximises. The other is the objective of the best point found.
    gap, relative_gap : float
        At least the distance from `objective` to the proven bound, rounding included; and that over the
        smaller of the two in size, or infinite if their signs differ.
    coefficients : mapping from the variables' names to arrays
    obstacle : str or None
        What makes the answer infeasible, or else what stood in the way of a sharper bound.
    """

    status: Status
    objective: float
    lower_bound: float
    upper_bound: float
    gap: float
    relative_gap: float
    coefficients: dict[str, Array] = field(repr=False)
    obstacle: str | None = None


class Proof:
    """No feasible point is below `lower`, and `best` is the solver's best. Both are of the minimised form.

    Raises `SolverError` if the solver finds no point. Past the size limit, unless that is to be refused,
    there is a point but no bound.
    """

    def __init__(self, problem: cp.Problem, tol: float, atol: float, refuse: bool = True) -> None:
        self.tol = number("tol", tol, zero=True)
        self.atol = number("atol", atol, zero=True)
        # CVXPY would take long to compile a problem that is far too large.
        excess = refuse and past(sum(each.size for each in problem.variables()), MAX_VARIABLES, "variables")
        if not excess:
            self.model = Model(problem)
            excess = self.model.past_limit()
        if excess and refuse:
            raise TooLargeError(excess)
        self.obstacle = self._refusal = excess or self.model.doubtful_form()
        self.lower = -inf
        self.best = Evaluation({})
        for is_scaled in (False, True):
            try:
                if self._search(is_scaled):
                    break
            except SolverError:
                if is_scaled and not self.best.values:
                    raise
        if self.best.ceiling < self.lower - _CLOSE_ENOUGH * self.allowed(self.best):
            self.lower = -inf
            self.obstacle = (
                "a point beats the bound on CVXPY's cone program, which must differ from the problem"
            )

    @cached_property
    def _scaled(self) -> search.Scaled:
        return search.equilibrate(self.model.program)

    @np.errstate(all="ignore")  # a NaN or an overflow proves nothing
    def _search(self, is_scaled: bool) -> bool:
        """Improve the point and the bound, and say whether they are close enough."""
        program, rows, columns, unit = self._scaled if is_scaled else (self.model.program, 1.0, 1.0, 1.0)
        # Only this solve's point is kept. The later ones may have dropped constraints, and then their
        # multipliers do not say what a point gains by crossing them.
        x, z = search.solve(program)
        solution = self.model.solution(x * columns, z * rows / unit)
        evaluation = self._judge(solution.primal_vars, solution)
        if evaluation.gain > max(self.tol * abs(evaluation.objective), self.atol):
            evaluation = evaluation._replace(gain=inf)  # so poor a solve has poor multipliers too
        if evaluation.ceiling <= self.best.ceiling:
            self.best = evaluation
            self.solution = solution
        if self._refusal:
            return self.best.ceiling < inf
        for u, dual in search.dual_points(program, x, z, self.tol, self.atol * unit):
            try:
                self.lower = max(
                    self.lower, lower_bound(program, dual, u, search.mobility(program, u, dual)) / unit
                )
            except NoProof as error:
                self.obstacle = str(error)
            if self.gap(self.best) <= _CLOSE_ENOUGH * self.allowed(self.best):
                return True
        return False

    def _judge(self, given: Values, solution: Any) -> Evaluation:
        slack = max(self.tol, _LEAST_SLACK)
        evaluation = evaluate(self.model, given, solution, {}, slack)
        if not evaluation.breach:
            return evaluation
        # A variable that is 0 at the optimum still has a size, from the data's units. It is capped, since a
        # loose bound could make it huge, and taken both ways, since CVXPY clips it to a declared sign.
        natural = _LEAST_SIZE * np.minimum(self._scaled.columns, 1.0)
        low, high = (self.model.solution(x, 0.0).primal_vars for x in (-natural, natural))
        return evaluate(self.model, given, solution, {key: abs(high[key] - low[key]) for key in given}, slack)

    @np.errstate(all="ignore")
    def evaluate(self, given: Values) -> tuple[Evaluation, float]:
        """Judge an answer, with the best values found for the variables that it leaves out.

        The number is below its objective for any values of those.
        """
        left_out = self.best.values.keys() - given.keys()
        floor, others = self._complete(given, left_out) if left_out else (inf, {})
        evaluation = self._judge(others | given, self.solution)
        return evaluation, min(floor, evaluation.objective - evaluation.error)

    def _complete(self, given: Values, left_out: set[int]) -> tuple[float, Values]:
        """A lower bound on the objective with the given variables held, and values that nearly reach it."""
        model = self.model
        held = [each == declared(each, given[each.id]) for each in model.variables if each.id in given]
        linked = [each for each in model.constraints if left_out & {other.id for other in each.variables()}]
        rest = cp.Problem(cp.Minimize(model.objective), linked + held)
        try:
            proof = Proof(rest, self.tol / 10, self.atol / 10, refuse=False)
        except SolverError:  # an answer that is feasible only within `tol` may leave no point at all
            return -inf, self.best.values
        return proof.lower, proof.best.values

    def gap(self, answer: Evaluation) -> float:
        """How far above the bound an answer may be, or below it, or how much it gains, whichever is most."""
        return max(answer.ceiling - self.lower, self.lower - answer.objective + answer.error, answer.gain)

    def scale(self, answer: Evaluation) -> float:
        """The smaller of the objective and the bound in size, or 0 if their signs differ."""
        return max(min(answer.objective, self.lower), -max(answer.objective, self.lower), 0.0)

    def allowed(self, answer: Evaluation) -> float:
        """The largest gap that passes."""
        return max(self.tol * self.scale(answer), self.atol)

    def certificate(self, answer: Evaluation) -> ConicCertificate:
        """The result for users, in the problem's own sense."""
        gap = self.gap(answer)
        scale = self.scale(answer)
        obstacle = answer.breach or (self.obstacle if self.lower == -inf else None)
        is_optimal = gap <= self.allowed(answer)
        if not (is_optimal or obstacle or scale):
            obstacle = "the objective and the bound differ in sign, so only an atol can be met"
        ends = self.model.sign * self.lower, self.model.sign * max(self.best.ceiling, self.lower)
        return ConicCertificate(
            status=Status.OPTIMAL if is_optimal else Status.STALLED,
            objective=self.model.sign * answer.objective,
            lower_bound=min(ends),
            upper_bound=max(ends),
            gap=gap,
            relative_gap=gap / scale if scale else gap and inf,
            coefficients={each.name(): answer.values[each.id] for each in self.model.variables},
            obstacle=obstacle,
        )


def solve(problem: cp.Problem, method: str, tol: float = DEFAULT_TOL, atol: float = 0.0) -> ConicCertificate:
    """Solve and prove, and leave the answer in the problem as CVXPY does."""
    choice("method", method, ("fast", "cvxpy"))
    proof = Proof(problem, tol, atol)
    result = proof.certificate(proof.best)
    if result.status != Status.OPTIMAL:
        proof.solution.status = cp.OPTIMAL_INACCURATE
        warnings.warn(f"not proven optimal: {result}", ConvergenceWarning, stacklevel=3)
    problem.unpack(proof.solution)
    return result


def certify(
    problem: cp.Problem, answer: Any, tol: float = DEFAULT_TOL, atol: float = 0.0
) -> ConicCertificate:
    """Bound how far an answer is from the optimum."""
    proof = Proof(problem, tol, atol)
    return proof.certificate(proof.evaluate(read_answer(problem.variables(), answer))[0])
