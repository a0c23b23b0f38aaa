"""method="fast": a search from each start, and a certified finish from the best."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np

from c2s_cvx._support.threads import own_threads
from c2s_cvx._support.validation import Array
from c2s_cvx.split.certificate import Stationarity
from c2s_cvx.split.fast import blocks
from c2s_cvx.split.fast.axes import PrincipalAxes
from c2s_cvx.split.fast.restarts import further_runs, is_in_doubt
from c2s_cvx.split.fast.search import Run
from c2s_cvx.split.fast.working_sets import WorkingSet
from c2s_cvx.split.objective import Factors
from c2s_cvx.split.options import Options
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import Outcome
from c2s_cvx.split.start import Point, RidgeFits
from c2s_cvx.split.subproblems import FeatureSubproblem

_COARSE = 1e-5  # relative progress per sweep at which jumps are tried
_SKETCH, _SKETCH_SWEEPS = 2e-3, 100  # the same for a sketch, and its limit
_MARGIN = 0.8  # of `tol`: the estimates of the blocks' gains are about this good
_FINEST = 1e-15
_THREADED_FLOPS = 3e8  # of a Gram matrix; below it, BLAS's threads cost more than they save
_FINISHES = 30  # attempts at the certificate
_BLOCK_ROUNDS = 20


class FastSolver:
    """What the fast method keeps of one data set between penalties and starts."""

    def __init__(self, problem: SplitProblem) -> None:
        largest = max(X.size for X in problem.rows.designs) * problem.n_features
        self.threads = own_threads if largest < _THREADED_FLOPS else nullcontext
        with self.threads():
            self.axes = PrincipalAxes(problem)
            inner = self.axes.rotated(problem)
            self.working_set = WorkingSet(inner)
            self.fits = RidgeFits(inner, self.working_set.grams)

    def solve(self, problem: SplitProblem, start: Point | None, options: Options) -> Outcome:
        """Search from each start. Then descend from the lowest end until it is certified, or cannot be.

        Unless `restarts` is 0 or there is a `start`, a problem in doubt gets further starts of our choosing.
        """
        with self.threads():
            reached, best = [], None
            for run in self._runs(problem, start, options):
                reached.append(run.value)
                if best is None or run.value < best.value * (1 - _COARSE):
                    best, place = run, len(reached) - 1
            assert best is not None
            if 0 < place < len(reached) - (options.restarts or 0):  # those runs stop at a rougher accuracy
                best.search(_COARSE)
            factors, stationarity = self._finish(problem, best, options.tol)
            reached[place] = stationarity.objective
            return Outcome(factors, stationarity, best.history, best.sweeps, reached)

    def sketch(self, problem: SplitProblem) -> Array:
        """Θ after a short descent from the default start, with no certificate: enough to compare penalties.

        It leaves the solver as it was, so several threads may call it.
        """
        with self.threads():
            inner = self.axes.rotated(problem)
            start = self.fits.strongest(self.fits.spectral(inner), self.working_set.room)
            (run := Run(inner, copy.copy(self.working_set), start, _SKETCH_SWEEPS)).descend(_SKETCH)
            W, H = run.factors()
            return self.axes.back(W) @ H

    def _runs(self, problem: SplitProblem, start: Point | None, options: Options) -> Iterator[Run]:
        inner, first = self.axes.rotated(problem), start and (self.axes.forward(start[0]), start[1])

        def launch(point: Point) -> Run:
            return Run(
                inner, self.working_set, self.fits.strongest(point, self.working_set.room), options.limit
            )

        may_go_on = start is None and options.restarts != 0
        for index, point in enumerate(self.fits.starts(inner, first, options)):
            (run := launch(point)).search(max(options.tol, _COARSE))
            yield run
            if index == 0 and may_go_on and is_in_doubt(run, self.fits, problem.n_features):
                yield from further_runs(run, self.fits, launch)

    def _finish(self, problem: SplitProblem, run: Run, tol: float) -> tuple[Factors, Stationarity]:
        accuracy, previous = 2 * tol, np.inf
        for attempt in range(_FINISHES):
            run.descend(accuracy, _MARGIN * tol * (attempt == 0))
            run.prune()
            (A, B, H), stationarity = self._certified(problem, run, tol)
            stuck = attempt > 2 and stationarity.objective > previous * (1 - 0.1 * tol)
            if stationarity.largest <= tol or run.exhausted or stuck:
                break
            if run.descent.point.noise > 0.1 * tol * run.value:
                self.working_set.drop_grams()
            previous, accuracy = stationarity.objective, max(0.1 * accuracy, _FINEST)
            # A first miss is usually narrow, and a few more sweeps cost far less than a Newton step.
            run.move_to(self.axes.forward(problem.penalty.combine(A, B)), H, eager=attempt > 0)
        return Factors(A, B, H), stationarity

    def _certified(self, problem: SplitProblem, run: Run, tol: float) -> tuple[Factors, Stationarity]:
        """Solve for A exactly, so that its own residual certifies it, and certify on the raw rows."""
        (W, H), penalty = run.factors(), run.problem.penalty
        A, B = penalty.factor(W)
        features = FeatureSubproblem(run.problem, B, H)
        if not run.exhausted:
            A = penalty.factor(blocks.descend(features, self.working_set, W, _MARGIN * tol), B)[0]
        stationarity = blocks.certify_sharply(problem, Factors(self.axes.back(A), B, H), tol)
        if stationarity.gains["A"] > tol and not run.exhausted:
            answer = blocks.solve_block(features, A, tol, _BLOCK_ROUNDS, self.working_set)
            A = answer.x
            stationarity = blocks.certify_sharply(problem, Factors(self.axes.back(A), B, H), tol, answer.dual)
        penalties = penalty.terms(A, B, H)
        run.record(stationarity.objective - sum(penalties), *penalties)
        return Factors(self.axes.back(A), B, H), stationarity
