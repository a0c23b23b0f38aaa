"""The CVXPY route: compress, scale, solve the cone program, polish."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC

from c2s_cvx._support import conic, validation
from c2s_cvx._support.validation import MAX_MAGNITUDE, Array
from c2s_cvx.convex.certificate import Certificate, certify_point
from c2s_cvx.convex.certificate.primal import UNDERFLOW
from c2s_cvx.convex.objective.rows import Observations, Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.polish import polish
from c2s_cvx.convex.symbolic import model
from c2s_cvx.losses import Huber, SmoothLoss
from c2s_cvx.status import SolverError

MAX_SEMIDEFINITE_SIDE = 100  # an interior-point iteration costs its sixth power
_SMALL_BLOCK = 100  # the side of a dense block up to which a plain sparse factorisation is the faster
_ZERO_IS_OPTIMAL = 1e-13  # a relative gap at zero that only rounding explains
_LEAST_SHARE = 1e-20  # of the objective at zero: a smaller one cannot serve as a unit
_BEFORE_NEWTON = 1e-8  # the accuracy from which Newton's method needs a step or two
_SHARP = 1e-12  # about the most that conic solvers reach
_OUT_OF_REACH = 100.0  # times the largest correlation that a column could have with the dual point at zero
# The share of the lowest objective so far that counts as 1 a row. The first nearly always does, but conic
# solvers are erratic on badly scaled problems.
_OBJECTIVE_SHARES = (1.0, 1e-3, 1e3)


class ConicAnswer(NamedTuple):
    """A solver's own point, which nobody has judged. `dual` is given for a loss with a kink."""

    point: Point
    dual: Array | None
    exhausted: bool


class ConicSolver:
    """Solve with a conic solver of CVXPY's. Such solvers take no starting point.

    Without `polish` the answer is the solver's own point, and the polish only supplies a dual point for it.
    """

    def __init__(self, solver: str | None = None, polish: bool = True) -> None:
        validation.choice("polish", polish, (True, False))
        self.solver = conic.solver_name(solver)
        self.polish = polish

    def __call__(self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        model.require_small(problem)
        origin = problem.zero_point()
        zero = certify_point(problem, origin, None, _ZERO_IS_OPTIMAL)
        kept = _without_vanishing_terms(problem)
        if zero.relative_gap <= _ZERO_IS_OPTIMAL or zero.objective < UNDERFLOW or not kept.terms:
            return Outcome(origin, zero, [zero.objective])
        smaller = model.merge_rows(kept)
        lowest = zero.objective
        accuracy = _BEFORE_NEWTON if self.polish and isinstance(problem.loss_function, SmoothLoss) else _SHARP
        # ECOS puts a sum of squares in a cone, and needs far fewer iterations if that sum is near 1.
        in_total = self.solver == "ECOS" and problem.loss_function.quadratic
        outcomes = []
        failures = []
        for share in _OBJECTIVE_SHARES:
            scaled = Scaled(smaller, share * lowest, in_total)
            try:
                answer = scaled.restore(_solve_program(scaled.problem, self.solver, accuracy, max_iter))
            except SolverError as error:
                failures.append(error)
                continue
            point = origin | answer.point
            is_cut_short = answer.exhausted and max_iter is not None
            stages: tuple[str, ...] = (self.solver,)
            if is_cut_short:
                certificate = certify_point(problem, point, answer.dual, tol)
            elif self.polish:
                point, certificate = _polished(problem, kept, smaller, answer, tol)
                stages += ("polish",)
            else:
                dual = _polished(problem, kept, smaller, answer, tol / 100)[1].dual
                certificate = certify_point(problem, point, dual, tol)
            outcomes.append(
                Outcome(point, certificate, [zero.objective, certificate.objective], is_cut_short, stages)
            )
            if is_cut_short or certificate.relative_gap <= tol:
                return outcomes[-1]
            lowest = min(lowest, max(certificate.objective, _LEAST_SHARE * zero.objective))
            accuracy = _SHARP
        if not outcomes:
            raise failures[0]
        return min(outcomes, key=lambda outcome: outcome.certificate.gap)


def _polished(
    problem: SumOfTerms, kept: SumOfTerms, smaller: SumOfTerms, answer: ConicAnswer, tol: float
) -> tuple[Point, Certificate]:
    """Polish on the `kept` terms' merged rows, where that is cheaper, and judge on the problem itself."""
    point, certificate = polish(smaller, answer.point, tol, answer.dual)
    if smaller is problem:
        return point, certificate
    own = problem.zero_point() | answer.point
    point = own | point
    dual = model.unmerged_dual(kept, certificate.dual)
    certificate = certify_point(problem, point, dual, tol)
    if certificate.relative_gap <= tol:
        return point, certificate
    # Merging leaves rounding noise where rows are dependent, and free weights may have fitted it.
    return polish(problem, min(point, own, key=problem.objective_at), tol, dual)


def _without_vanishing_terms(problem: SumOfTerms) -> SumOfTerms:
    """A strength that no correlation can come near counts as infinite: it would only spoil the scaling.

    Perhaps no term is left.
    """
    reach = (
        _OUT_OF_REACH * np.linalg.norm(problem.dual_at(np.zeros(problem.n_rows))) * problem.rows.column_norms
    )
    kept = {}
    for name, term in problem.terms.items():
        if term.strength > term.dual_norm(np.broadcast_to(reach[term.columns, None], term.shape)):
            term = term.with_strength(np.inf)
        if not term.removed:
            kept[name] = term
    is_same = len(kept) == len(problem.terms) and all(term.strength < np.inf for term in kept.values())
    return problem if is_same else SumOfTerms.from_parts(problem.data, kept, problem.loss_function)


class Scaled:
    """A problem in which an objective of `size` has become 1 per row, and each column is of size 1.

    A conic solver needs that, since its tolerances are partly absolute. The terms' scales take up the
    difference. With `in_total`, those sizes are of sums over the rows, not of means.
    """

    def __init__(self, problem: SumOfTerms, size: float, in_total: bool = False) -> None:
        loss = problem.loss_function
        weights = problem.row_weights
        rows = problem.n_rows if in_total else 1
        size *= rows
        self.y_unit = 1.0
        if loss.of_residual:
            self.y_unit = float(np.sqrt(size / weights.sum()))
            if isinstance(loss, Huber):  # beyond its threshold it grows as 2δ|r|
                self.y_unit = max(self.y_unit, self.y_unit**2 / (2 * loss.threshold))
                loss = Huber(loss.threshold / self.y_unit)
        self.loss_unit = size / problem.n_rows
        lengths = np.sqrt(problem.rows.column_squares(rows * weights / weights.sum()))
        lengths[lengths == 0] = lengths.max() or 1.0

        terms = {}
        self.units = {}
        for name, term in problem.terms.items():
            self.units[name] = self.y_unit / lengths[term.columns, None]
            scales = term.unscaled(1 / self.units[name])[:, 0]
            # The weights that are dearest set the unit of the penalty's argument.
            unit = 1 / scales.min()
            term = term._replace(
                scales=None if scales.min() == scales.max() else scales * unit,
                ridge=term.ridge * unit**2 / self.loss_unit,
            )
            terms[name] = term.with_strength(term.strength * unit / self.loss_unit) if term.strength else term
        weights = weights * (self.y_unit**2 / self.loss_unit)
        X = problem.X / lengths
        data = Observations(
            Rows(X.tocsr() if problem.rows.is_sparse else X, problem.n_outputs),
            problem.targets / self.y_unit,
            None if np.allclose(weights, 1.0, rtol=1e-15, atol=0) else weights,
            None if problem.offset is None else problem.offset / self.y_unit,
        )
        self.problem = SumOfTerms.from_parts(data, terms, loss)

    def restore(self, answer: ConicAnswer) -> ConicAnswer:
        """An answer to `problem` in the original units."""
        point = {name: W * self.units[name] for name, W in answer.point.items()}
        dual = None if answer.dual is None else answer.dual * (self.loss_unit / self.y_unit)
        return answer._replace(point=point, dual=dual)


def _solve_program(problem: SumOfTerms, solver: str, accuracy: float, max_iter: int | None) -> ConicAnswer:
    """Raises `SolverError` if the solver returns no usable point."""
    weights, fitted = _nested_variables(problem)
    links = []
    if not isinstance(problem.loss_function, SmoothLoss):  # no gradient gives ν, so a multiplier has to
        stand_in = cp.Variable(problem.n_rows)
        links = [stand_in == fitted]
        fitted = stand_in
    _, penalties, declared = model.declare(problem, weights, fitted)
    semidefinite = [name for name, penalty in penalties.items() if cp.normNuc in penalty.atoms()]
    for name in semidefinite:
        _require_semidefinite_cone(name, problem.terms[name].shape, solver)
    program = cp.Problem(declared.objective, [*declared.constraints, *links])
    widest = max(sides.max() for sides, _ in model.dense_blocks(problem))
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
    weights = {}
    fitted = 0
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
        model.require_within(what, sum(shape), MAX_SEMIDEFINITE_SIDE, ', or solver="SCS"')
