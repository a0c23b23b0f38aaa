"""method="fast": a search from each start, and a certified finish from the best. Also the block A alone."""

import copy
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np

from c2s_cvx._support.threads import own_threads
from c2s_cvx._support.validation import Array, TooLargeError
from c2s_cvx.split.certificate import Stationarity, certify
from c2s_cvx.split.fast.search import FeatureSet, LocalSearch, further_starts, is_in_doubt
from c2s_cvx.split.newton import task_whitening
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
# The attempt from which a block is solved for its dual vector. Earlier misses are usually narrow.
_FIRST_SOLVES = {"A": 1, "B": 2}
_PATIENCE = 3  # attempts after which no progress means that rounding has won
_SWEEPS_ON_A = 1_000  # in one attempt
_SWEEPS_PER_GAP = 3  # a gap costs a third of a sweep
_MAX_WIDTH = 1_500  # the factorisation of a view with more rows and columns than this would hold up Ctrl-C
_NULL = 1e-12  # of the lengths of the columns that an axis combines: a shorter axis is rounding error


class PrincipalAxes:
    """For p = 2 the penalty ignores rotations within a view, so each view may take any orthonormal basis.

    A view then needs no more columns than there are rows. On the principal axes of a shared X, a sweep also
    solves each block exactly. A view that gains nothing has None for its basis.
    """

    def __init__(self, problem: SplitProblem) -> None:
        self.views = problem.penalty.views
        self.bases = [_basis(problem.rows.designs, view) if problem.p == 2 else None for view in self.views]
        self.rotated = problem
        if any(basis is not None for basis in self.bases):
            widths = zip(self.bases, problem.view_sizes, strict=True)
            sizes = np.array([size if basis is None else basis.shape[1] for basis, size in widths])
            rows = problem.rows.with_designs(self.forward(X.T).T.copy() for X in problem.rows.designs)
            self.rotated = problem.on_rows(rows, sizes)

    def forward(self, W: Array) -> Array:
        """A matrix with a row per feature, in the new coordinates."""
        parts = zip(self.bases, self.views, strict=True)
        return np.vstack([W[view] if basis is None else basis.T @ W[view] for basis, view in parts])

    def back(self, W: Array) -> Array:
        """The inverse of `forward`."""
        parts = zip(self.bases, self.rotated.penalty.views, strict=True)
        return np.vstack([W[view] if basis is None else basis @ W[view] for basis, view in parts])


def _basis(designs: tuple[Array, ...], view: slice) -> Array | None:
    height = sum(map(len, designs))
    width = view.stop - view.start
    if min(height, width) > _MAX_WIDTH or (height >= width and len(designs) > 1):
        return None
    X = np.vstack([X[:, view] for X in designs])
    basis = np.linalg.svd(X, full_matrices=False)[2].T if height < width else np.linalg.eigh(X.T @ X)[1]
    # Repeated rows or columns leave axes along which X is rounding error. One axis stays, even so.
    matters = np.linalg.norm(X @ basis, axis=0) > _NULL * np.linalg.norm(X, axis=0) @ np.abs(basis)
    return basis[:, matters] if matters.any() else basis[:, :1]


class FastSplitSolver:
    """What the fast method keeps of one data set between penalties and starts."""

    def __init__(self, problem: SplitProblem) -> None:
        largest = max(X.size for X in problem.rows.designs) * problem.n_features
        self.threads = own_threads if largest < _THREADED_FLOPS else nullcontext
        with self.threads():
            self.axes = PrincipalAxes(problem)
            self.feature_set = FeatureSet(self.axes.rotated)
            grams = self.feature_set.grams
            times = partial(grams.times, per_design=grams.by_task) if grams else None
            self.fits = RidgeFits(self.axes.rotated, times)

    def solve(self, problem: SplitProblem, start: Pair | None, options: SplitOptions) -> Ending:
        """Search from each start, and finish from each end that is clearly the lowest so far.

        Unless `restarts` is 0 or there is a `start`, a problem in doubt gets further starts of our choosing.
        """
        inner = problem.on_rows_of(self.axes.rotated)
        first = start and (self.axes.forward(start[0]), start[1])
        may_go_on = start is None and options.restarts != 0
        launch = partial(self._launch, inner, self.feature_set, options.limit)
        reached: list[float] = []
        lowest = np.inf
        with self.threads():
            for point in self.fits.starts(inner, first, options):
                run = launch(point)
                run.search(max(options.tol, _COARSE))
                if may_go_on and not reached and is_in_doubt(run, self.fits, problem.n_features):
                    run, reached = further_starts(run, self.fits, launch)
                else:
                    reached.append(run.value)
                if lowest == np.inf or run.value < lowest * (1 - _COARSE):
                    place = reached.index(run.value)
                    factors, stationarity = self._finish(problem, run, options.tol)
                    reached[place] = lowest = stationarity.objective
                    ending = Ending(factors, stationarity, run.history, run.sweeps, reached)
        return ending

    def sketch(self, problem: SplitProblem) -> Array:
        """Θ after a short descent from the default start, with no certificate: enough to compare penalties.

        It leaves the solver as it was, so several threads may call it.
        """
        with self.threads():
            inner = problem.on_rows_of(self.axes.rotated)
            run = self._launch(inner, copy.copy(self.feature_set), _SKETCH_SWEEPS, self.fits.spectral(inner))
            run.descend(_SKETCH)
            W, H = run.factors()
            return self.axes.back(W) @ H

    def _launch(self, problem: SplitProblem, feature_set: FeatureSet, limit: int, start: Pair) -> LocalSearch:
        start = self.fits.strongest(problem.penalty.balance(*start), feature_set.room)
        return LocalSearch(problem, feature_set, start, limit)

    def _finish(self, problem: SplitProblem, run: LocalSearch, tol: float) -> tuple[Factors, Stationarity]:
        """Descend, solve for A so that its own residual certifies it, and certify on the raw rows."""
        penalty = run.problem.penalty

        def propose(block: FitSubproblem, x: Array) -> Array | None:
            if block.block == "H":
                return _newton_on_H(block, x)
            if attempt < _FIRST_SOLVES[block.block]:
                return None
            return block.minimise("fast", block.promising_entries(x), tol=0.1 * tol).dual

        previous = np.inf
        for attempt in range(_ATTEMPTS):
            accuracy = tol * 0.1**attempt
            run.descend(_JOINT_GAIN * accuracy)
            run.descent.take_first(run.descent.penalty.pruned(*run.descent.point[:2], run.value))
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
    """The subproblem in A by descent, which forms no design, and only if that fails as a `Problem`."""
    B, H = subproblem.fixed["B"], subproblem.fixed["H"]
    axes = PrincipalAxes(subproblem.problem)
    problem = axes.rotated
    feature_set = FeatureSet(problem)
    A = min(A, np.zeros_like(A), key=subproblem.objective)  # for y = 0, only an exact zero can be certified
    W = problem.penalty.combine(axes.forward(A), B)
    for accuracy in (0.1 * tol, 1e-3 * tol):
        W = _descend_on_A(problem, feature_set, W, H, B, accuracy, max_iter or _SWEEPS_ON_A)
        A = axes.back(problem.penalty.factor(W, B)[0])
        if subproblem.gap(A) <= _MARGIN * tol * subproblem.objective(A):
            break
        feature_set.uses_grams = False  # they may have lost too many digits
    else:
        with suppress(TooLargeError):
            answer = subproblem.minimise("fast", tol=0.1 * tol, max_iter=max_iter)
            return answer._replace(x=min(answer.x, A, key=subproblem.objective))
    return BlockAnswer(A, subproblem.own_dual(A), bool(max_iter))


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
                is_idle = np.argmin(gaps) < len(gaps) - descent.patience
                if gaps[-1] <= tol * max(point.value, point.noise) or is_idle:
                    break
        W = np.zeros_like(W)
        W[feature_set.features] = point.W
        if not feature_set.cover(problem, W, H, B):
            break
    return W


def _newton_on_H(subproblem: FitSubproblem, H: Array) -> Array:
    """The dual vector of a Newton step's model, whose gap is of second order. The point's own is of first."""
    problem = subproblem.problem
    A, B, _ = subproblem.factors(H)
    projected = problem.rows.projected(problem.penalty.combine(A, B) / problem.n_views)
    fitted = projected.apply(H)
    dual = problem.dual_at(fitted)
    curvatures = problem.curvature_at(fitted)
    negative_gradient = projected.adjoint(dual) - 2 * problem.eta * H
    whitening = task_whitening(projected.grams(curvatures), 2 * problem.eta)
    step = whitening @ (whitening.mT @ negative_gradient.T[:, :, None])
    return dual - curvatures * projected.apply(step[:, :, 0].T)
