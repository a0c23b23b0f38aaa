"""Proximal Newton steps over a working set of features, each model minimised by one of three methods."""

import numpy as np

from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.general.alternation import Alternation
from c2s_cvx.convex.solvers.general.descent import CoordinateDescent
from c2s_cvx.convex.solvers.general.splitting import Splitting
from c2s_cvx.convex.solvers.general.working_set import restrict, working_set
from c2s_cvx.convex.solvers.newton.iterate import Iterate
from c2s_cvx.convex.solvers.newton.unknowns import Unknowns

_MAX_ITERATIONS = 200
_INNER_LIMIT = 300  # inner iterations between two looks at the raw rows
_MAX_IDLE = 4  # iterations in a row that improve neither the objective nor the estimate of the gap
_PROGRESS = 1e-10  # of the objective
_MARGIN = 0.4  # aim at this share of the tolerance
_ROUGH = 0.03  # the inner reduction while the working set or the model is still far off
_SHARPEST = 1e-6  # the inner reduction, at most: the gap is then measured again
_CLOSE = 1e-6  # of the objective: after a model whose mismatch is this small, the next may be the last
# A model keeps its curvature while its mismatch is within this many tolerances, and falls this fast.
_STEADY, _FALL = 5.0, 0.25
_SMALL_DENSE = 2_000_000  # entries: a sparse X is made dense up to here, or if that takes little more room
_DENSE_SHARE = 0.4


def is_dense(problem: SumOfTerms) -> bool:
    """Whether X is dense, or better treated so."""
    return problem.n_rows * problem.n_features <= max(_SMALL_DENSE, problem.X.size / _DENSE_SHARE)


class GeneralSolver:
    """Solves problems that differ only in their strengths, keeping the Hessians and their factors."""

    def __init__(self, alternating: bool = False) -> None:
        self.alternating = alternating
        self.inner: Splitting | CoordinateDescent | Alternation | None = None
        self.features: Mask | None = None
        self.structure: list[tuple[bool, bool]] = []

    def __call__(
        self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None, budget: int
    ) -> Outcome:
        """Iterate until `tol` is met, progress stops, or `budget` inner iterations are spent."""
        structure = [(term.removed, term.strength > 0) for term in problem.terms.values()]
        if structure != self.structure:
            self.inner, self.features, self.structure = None, None, structure
        iterate, limit = Iterate(problem, start), max_iter or _MAX_ITERATIONS
        self.kept: dict[str, Mask] = {}
        stages: tuple[str, ...] = ()
        dual, mismatch, earlier, least, idle = iterate.slope, np.inf, np.inf, np.inf, 0
        while True:
            gradient, objective = problem.design.correlations(dual), iterate.objective
            estimate = _shortfall(problem, iterate.point, gradient) + (mismatch if stages else 0.0)
            exhausted = len(iterate.history) > limit or budget <= 0
            last = exhausted or idle >= _MAX_IDLE or not objective
            if was_judged := last or estimate <= tol * objective:
                certificate = certify_point(problem, iterate.point, dual, tol)
                if last or certificate.relative_gap <= tol:
                    return Outcome(iterate.point, certificate, iterate.history, exhausted, stages)
                estimate = certificate.gap
            estimate = min(estimate, objective) if stages or start is not None else objective
            features, complete = working_set(problem, iterate.point, gradient, self.features)
            reduction = max(_SHARPEST, _MARGIN * tol * objective / estimate if estimate else 1.0)
            steady = mismatch <= tol * objective * (_STEADY if mismatch <= _FALL * earlier else _MARGIN)
            steady &= not was_judged  # a stale curvature can put the model's dual point out of range
            if not (complete and (problem.loss_function.quadratic or mismatch <= _CLOSE * objective)):
                reduction = max(reduction, min(_ROUGH, (mismatch / objective) ** 0.5) if complete else _ROUGH)
            try:
                dual, spent = self._step(
                    iterate, features, gradient, steady, min(reduction, _MARGIN), min(budget, _INNER_LIMIT)
                )
            except np.linalg.LinAlgError:
                self.inner, self.features, idle = None, None, _MAX_IDLE
                continue
            assert self.inner is not None
            stages, budget = (self.inner.name,), budget - spent
            mismatch, earlier = iterate.mismatch(dual, self.curvature), mismatch
            progress = estimate < 0.8 * least or iterate.objective < objective * (1 - _PROGRESS)
            idle, least = 0 if progress else idle + 1, min(least, estimate)

    def _step(
        self, iterate: Iterate, features: Mask, gradient: Point, steady: bool, reduction: float, limit: int
    ) -> tuple[Array, int]:
        """Advance `iterate` by one model. Returns its dual point and the number of inner sweeps."""
        problem, is_new = iterate.problem, features is not self.features
        restart = is_new or not self.kept
        if restart:
            kept = {name: features[term.columns] for name, term in problem.terms.items() if not term.removed}
            self.kept = {name: rows for name, rows in kept.items() if rows.any()}
            self.unknowns = Unknowns(
                {name: restrict(problem.terms[name], rows) for name, rows in self.kept.items()}
            )
        if is_new or self.inner is None:
            self.inner, self.features = None, features  # free the old Hessians first
            kind = Alternation if self.alternating else Splitting if is_dense(problem) else CoordinateDescent
            self.inner = kind(problem.rows, self.unknowns)
        inner, origin = self.inner, self._vector(iterate.point)
        if is_new or not (problem.loss_function.quadratic or steady):
            self.curvature, restart = iterate.curvature(), True
            inner.load(self.curvature)
        if restart:
            inner.restart(self.unknowns, origin, self._vector(gradient))
        before = inner.sweeps
        with np.errstate(all="ignore"):  # a wild step is refused by the line search
            weights, solved = inner.run(origin, iterate.slope, reduction, limit)
            proposal = self._point(problem, weights)
            reached = problem.design.fitted(proposal)
            if solved is weights:
                change = reached - iterate.fitted
            else:
                change = problem.design.fitted(self._point(problem, solved - origin))
            dual = iterate.slope - self.curvature * change
        moved = iterate.advance(proposal, reached)
        return dual if moved or np.isfinite(dual).all() else iterate.slope, inner.sweeps - before

    def _vector(self, point: Point) -> Array:
        return self.unknowns.vector({name: point[name][rows] for name, rows in self.kept.items()})

    def _point(self, problem: SumOfTerms, vector: Array) -> Point:
        point = problem.zero_point()
        for name, rows in self.kept.items():
            point[name][rows] = self.unknowns.part(vector, name)
        return point


def _shortfall(problem: SumOfTerms, point: Point, gradient: Point) -> float:
    """The penalties' share of the gap, roughly: what the correlations lack of being subgradients."""
    excess = penalty = slack = 0.0
    for name, term in problem.terms.items():
        W, G, value = point[name], gradient[name], term.value(point[name])
        penalty += value
        if term.has_ridge:
            shrunk = term.shrink(term.unscaled(G), 1.0)
            ridge = np.where(term.ridge_column > 0, term.ridge_column, np.inf)
            slack += value - np.vdot(W, G) + np.sum(np.square(shrunk) / (4 * ridge))
        elif term.strength > 0:
            excess = max(excess, term.dual_norm(G) / term.strength - 1)
            slack += value - np.vdot(W, G)
    return abs(slack) + excess * (penalty or np.inf) if excess else abs(slack)
