"""method="fast": a search from each start, and a certified finish from the best. Also the block A alone."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np

from c2s_cvx._support.threads import own_threads
from c2s_cvx._support.validation import Array
from c2s_cvx.split.certificate import Stationarity, certify
from c2s_cvx.split.evaluation import DualVector
from c2s_cvx.split.fast.search import LocalSearch, further_runs, is_in_doubt
from c2s_cvx.split.fast.working_sets import FeatureSet, PrincipalAxes
from c2s_cvx.split.newton import RowExpansion, newton_step, task_step
from c2s_cvx.split.penalty import Factors, Pair
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import Ending, SplitOptions
from c2s_cvx.split.start import RidgeFits
from c2s_cvx.split.subproblems import BlockAnswer, FitSubproblem

_COARSE = 1e-5  # relative progress per sweep at which jumps are tried
_SKETCH, _SKETCH_SWEEPS = 2e-3, 100  # the same for a sketch, and its limit: held-out losses need no more
_MARGIN = 0.8  # of `tol`: the descent's estimate of a gap is about this good
_JOINT_GAIN = 2  # an extrapolated sweep gains several times what any one block could alone
_THREADED_FLOPS = 3e8  # of a Gram matrix; below it, BLAS's threads cost more than they save
_ATTEMPTS = 30  # at a certificate, each ten times as accurate, down to rounding
_PATIENCE = 3  # attempts after which no progress means that rounding has won
_TURNS_ON_A = 8  # descents and Newton steps on that block alone: the last descent aims below rounding
_REFINEMENTS = 2  # of a Newton step on A: under large offsets, one solve with its Hessian gives few digits
_SWEEPS_ON_A = 1_000  # in one attempt
_SWEEPS_PER_GAP = 3  # a gap costs a third of a sweep
_IDLE_GAPS = 16  # in a row that are not the smallest yet: extrapolation makes them rise and fall


class FastSplitSolver:
    """What the fast method keeps of one data set between penalties and starts."""

    def __init__(self, problem: SplitProblem) -> None:
        largest = max(X.size for X in problem.rows.designs) * problem.n_features
        self.threads = own_threads if largest < _THREADED_FLOPS else nullcontext
        with self.threads():
            self.axes = PrincipalAxes(problem)
            self.feature_set = FeatureSet(self.axes.rotated)
            grams = self.feature_set.grams
            self.fits = RidgeFits(self.axes.rotated, grams.times if grams else None)

    def solve(self, problem: SplitProblem, start: Pair | None, options: SplitOptions) -> Ending:
        """Search from each start. Then descend from the lowest end until it is certified, or cannot be.

        Unless `restarts` is 0 or there is a `start`, a problem in doubt gets further starts of our choosing.
        """
        with self.threads():
            runs = self._runs(problem, start, options)
            best = next(runs)
            reached = [best.value]
            for run in runs:
                reached.append(run.value)
                if run.value < best.value * (1 - _COARSE):
                    best = run
            place = reached.index(best.value)
            factors, stationarity = self._finish(problem, best, options.tol)
        reached[place] = stationarity.objective
        return Ending(factors, stationarity, best.history, best.sweeps, reached)

    def sketch(self, problem: SplitProblem) -> Array:
        """Θ after a short descent from the default start, with no certificate: enough to compare penalties.

        It leaves the solver as it was, so several threads may call it.
        """
        with self.threads():
            inner = problem.on_rows_of(self.axes.rotated)
            start = self.fits.strongest(self.fits.spectral(inner), self.feature_set.room)
            run = LocalSearch(inner, copy.copy(self.feature_set), start, _SKETCH_SWEEPS)
            run.descend(_SKETCH)
            W, H = run.factors()
            return self.axes.back(W) @ H

    def _runs(
        self, problem: SplitProblem, start: Pair | None, options: SplitOptions
    ) -> Iterator[LocalSearch]:
        def launch(problem: SplitProblem, point: Pair) -> LocalSearch:
            point = self.fits.strongest(problem.penalty.balance(*point), self.feature_set.room)
            return LocalSearch(problem, self.feature_set, point, options.limit)

        inner = problem.on_rows_of(self.axes.rotated)
        first = start and (self.axes.forward(start[0]), start[1])
        may_go_on = start is None and options.restarts != 0
        for index, point in enumerate(self.fits.starts(inner, first, options)):
            run = launch(inner, point)
            run.search(max(options.tol, _COARSE))
            yield run
            if index == 0 and may_go_on and is_in_doubt(run, self.fits, problem.n_features):
                yield from further_runs(run, self.fits, launch)

    def _finish(self, problem: SplitProblem, run: LocalSearch, tol: float) -> tuple[Factors, Stationarity]:
        """Descend, solve for A so that its own residual certifies it, and certify on the raw rows."""
        penalty = run.problem.penalty

        def propose(block: FitSubproblem, x: Array) -> Array:
            if block.block == "H":
                return _newton_on_H(block, x)
            if not attempt:  # a first miss is usually narrow, and a few more sweeps cost far less
                return block.own_dual(x)
            if block.block == "A":
                return _newton_on_A(block, x)[1]
            return block.minimise("fast", tol=0.1 * tol, start=x.ravel("F")).dual

        previous = np.inf
        for attempt in range(_ATTEMPTS):
            accuracy = tol * 0.1**attempt
            run.descend(_JOINT_GAIN * accuracy)
            run.prune()
            W, H = run.factors()
            B = penalty.best_B(W)
            if not run.exhausted:
                W = _descend_on_A(run.problem, self.feature_set, W, H, B, _MARGIN * accuracy, _SWEEPS_ON_A)
            factors = Factors(self.axes.back(penalty.factor(W, B)[0]), B, H)
            stationarity = certify(problem, *factors, propose, tol)
            penalties = penalty.terms(*factors)
            run.record(stationarity.objective - sum(penalties), *penalties)
            is_stuck = attempt >= _PATIENCE and stationarity.objective > previous * (1 - 0.1 * tol)
            if stationarity.largest <= tol or run.exhausted or is_stuck:
                break
            previous = stationarity.objective
            if run.descent.point.noise > 0.1 * tol * run.value:  # the Gram matrices lose too many digits
                self.feature_set.uses_grams = False
            run.move_to(W, H)
            if attempt:
                run.descent.newton()
        return factors, stationarity


def solve_A(subproblem: FitSubproblem, A: Array, tol: float, max_iter: int | None) -> BlockAnswer:
    """The subproblem in A, without forming its design: descents and Newton steps, in turn."""
    B, H = subproblem.fixed["B"], subproblem.fixed["H"]
    axes = PrincipalAxes(subproblem.problem)
    problem = axes.rotated
    feature_set = FeatureSet(problem)
    A = min(A, np.zeros_like(A), key=subproblem.objective)  # for y = 0, only an exact zero can be certified
    for turn in range(min(_TURNS_ON_A, max_iter or _TURNS_ON_A)):
        if turn % 2:
            stepped, dual = _newton_on_A(subproblem, A)
            A = min(stepped, A, key=subproblem.objective)
            dual = min(dual, subproblem.own_dual(A), key=partial(subproblem.gap, A))
        else:
            W = problem.penalty.combine(axes.forward(A), B)
            W = _descend_on_A(problem, feature_set, W, H, B, tol / 10 ** (1 + turn), max_iter or _SWEEPS_ON_A)
            A = axes.back(problem.penalty.factor(W, B)[0])
            dual = subproblem.own_dual(A)
            feature_set.uses_grams = False  # if that is not enough, they may have lost too many digits
        if subproblem.gap(A, dual) <= _MARGIN * tol * subproblem.objective(A):
            break
    return BlockAnswer(A, dual, bool(max_iter))


def _descend_on_A(
    problem: SplitProblem, feature_set: FeatureSet, W: Array, H: Array, B: Array, tol: float, sweeps: int
) -> Array:
    """The W = A ∘ B that solves the subproblem in A, to an estimated relative gap of `tol`."""
    feature_set.cover(problem, W, H, B)
    for _ in range(_ATTEMPTS):
        descent = feature_set.descent(problem, W[feature_set.features], H, B)
        gaps = []
        for sweep in range(sweeps):
            point = descent.step()
            if sweep % _SWEEPS_PER_GAP == 0:
                gaps.append(descent.gap())
                is_idle = np.argmin(gaps) < len(gaps) - _IDLE_GAPS
                if gaps[-1] <= tol * max(point.value, point.noise) or is_idle:
                    break
        W = np.zeros_like(W)
        W[feature_set.features] = point.W
        if not feature_set.cover(problem, W, H, B):
            break
    return W


# The dual vector of a Newton step's model gives a gap of second order, where the point's own is of first.


def _newton_dual(problem: SplitProblem, fitted: Array, change: Array) -> Array:
    return problem.dual_at(fitted) - problem.curvature_at(fitted) * change


def _newton_on_A(subproblem: FitSubproblem, A: Array) -> tuple[Array, Array]:
    """A after a Newton step from the raw rows, and the dual vector."""
    problem = subproblem.problem
    _, B, H = subproblem.factors(A)
    expansion = RowExpansion(problem, problem.penalty.combine(A, B), H)
    evaluation = subproblem.evaluate(A)
    dual = problem.dual_at(expansion.fitted)
    for _ in range(_REFINEMENTS):
        expansion.residuals = 0.5 * DualVector(evaluation, dual).precise_correlations[0].T
        step = newton_step(expansion, problem.penalty, B)[0]
        # A step too small to change W can still matter to the dual vector.
        dual = dual - problem.curvature_at(expansion.fitted) * problem.fitted_by(step @ H)
        expansion.W = expansion.W + step
    return problem.penalty.factor(expansion.W, B)[0], dual


def _newton_on_H(subproblem: FitSubproblem, H: Array) -> Array:
    problem = subproblem.problem
    A, B, _ = subproblem.factors(H)
    projected = problem.rows.projected(problem.penalty.combine(A, B) / problem.n_views)
    fitted = projected.apply(H)
    return _newton_dual(problem, fitted, projected.apply(task_step(problem, projected, H, fitted)))
