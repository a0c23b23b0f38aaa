"""method="cvxpy": exact, monotone alternation over the CVXPY models, with Newton steps between rounds."""

from collections import deque

import numpy as np

from c2s_cvx._support import conic
from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.split.certificate import certify
from c2s_cvx.split.newton import is_affordable, newton_trials
from c2s_cvx.split.objective import Factors
from c2s_cvx.split.options import Options
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import Outcome
from c2s_cvx.split.start import Point, RidgeFits
from c2s_cvx.split.subproblems import FitSubproblem, block_subproblems
from c2s_cvx.split.symbolic.blocks import NEGLIGIBLE, ConicBlock
from c2s_cvx.split.symbolic.compression import CompressedRows

_MEMORY, _ANDERSON_RIDGE = 8, 1e-12  # of the extrapolation over rounds
_NEWTON_STEPS = 60  # between two rounds
_ROUGH_ACCURACY = 1e-7  # of the first conic solves, where Newton steps follow
_NEARLY_ENTERING = 0.8  # of λ1: a zero of A with a smaller slope is left out of a round


class Alternation:
    """What the CVXPY method keeps of one data set between penalties and starts.

    With `polish`, each round of a smooth loss is followed by Newton steps on the entries in use.
    """

    def __init__(self, problem: SplitProblem, solver: str | None, polish: bool) -> None:
        self.solver, self.rows = conic.solver_name(solver), CompressedRows(problem)
        self.polish = polish and isinstance(problem.loss_function, SmoothLoss)
        self.rows.require_room(problem)
        self.fits = RidgeFits(problem)

    def solve(self, problem: SplitProblem, start: Point | None, options: Options) -> Outcome:
        """The lowest end of the alternation over all starts. Among ties to within `tol`, a certified one."""
        tol, starts = options.tol, self.fits.starts(problem, start, options)
        ends = [self._alternate(problem, point, tol, options.limit) for point in starts]
        best = min(ends, key=lambda end: end.reached[0] * (1 + tol * (end.stationarity.largest > tol)))
        return best._replace(reached=[end.reached[0] for end in ends])

    def _alternate(self, problem: SplitProblem, point: Point, tol: float, max_iter: int) -> Outcome:
        """Alternate until the certificate holds, nothing moves, or `max_iter` rounds are done."""

        def factors() -> Factors:
            return Factors(*problem.penalty.factor(point[0]), point[1])

        def propose(subproblem: FitSubproblem, x: Array) -> Array:
            return ConicBlock(subproblem, self.rows, self.solver).solve_sharply(tol)[1]

        history, extrapolation = [problem.terms(*factors())], _Extrapolation(problem)
        for iterations in range(1, max_iter + 1):
            before, stepped = sum(history[-1]), self._round(problem, factors(), tol, iterations == 1)
            settled = before - problem.reduced_value(*stepped) <= tol * before
            if polished := self.polish and is_affordable(int(np.count_nonzero(stepped[0])), stepped[1]):
                candidate = _polish(problem, stepped, tol)
            else:
                candidate = _prune(problem, extrapolation.improve(point, stepped), settled)
            reached = problem.terms(*problem.penalty.factor(candidate[0]), candidate[1])
            if moved := sum(reached) < before:
                point = candidate
                history.append(reached)
            if (
                not moved
                or iterations == max_iter
                or (settled and before - sum(reached) <= 10 * tol * before)
            ):
                stationarity = certify(problem, *factors(), propose, tol)
            elif polished:
                stationarity = certify(problem, *factors(), tol=tol)
            else:
                continue
            if stationarity.largest <= tol or not moved:
                break
        return Outcome(factors(), stationarity, history, iterations, [stationarity.objective])

    def _round(self, problem: SplitProblem, factors: Factors, tol: float, is_first: bool) -> Point:
        """A, B and H in turn, each kept only if it is better; then the closed-form B and balance."""
        point = factors._asdict()
        # Before the first Newton steps, the closed form of B is enough.
        for name in "AH" if is_first and self.polish else "ABH":
            subproblem, x = block_subproblems(problem, **point)[name], point[name]
            if not is_first and subproblem.gap(x) <= 0.1 * tol * subproblem.objective(x):
                continue
            wanted: np.ndarray | bool = True
            if name == "A" and problem.p == 1 and isinstance(problem.loss_function, SmoothLoss):
                wanted = (x != 0) | (np.abs(subproblem.gradient(x)) > _NEARLY_ENTERING * problem.lambda1)
            model = ConicBlock(subproblem, self.rows, self.solver, wanted)
            solved = model.solve(_ROUGH_ACCURACY) if is_first and self.polish else model.solve_sharply(tol)
            point[name] = min(solved[0], x, key=subproblem.objective)
        return problem.penalty.balance(problem.penalty.combine(point["A"], point["B"]), point["H"])


def _polish(problem: SplitProblem, point: Point, tol: float) -> Point:
    """Newton steps until they gain nothing, and no block or topic can be removed with profit."""
    value = problem.reduced_value(*point)
    for _ in range(_NEWTON_STEPS):
        before, bar = value, value * (1 + 20 * EPSILON)
        lower = (trial for trial in newton_trials(problem, *point) if problem.reduced_value(*trial) <= bar)
        point = next(lower, point)
        point = _prune(problem, point, settled=before - problem.reduced_value(*point) <= 0.01 * tol * before)
        value = problem.reduced_value(*point)
        if before - value <= 0.01 * tol * before:
            break
    return point


class _Extrapolation:
    """Anderson's method on the rounds, and longer steps along the recent path, kept only if lower."""

    def __init__(self, problem: SplitProblem) -> None:
        self.problem = problem
        size = problem.n_topics * (problem.n_features + problem.n_tasks)
        self.anderson = Anderson(size, size, _MEMORY, _ANDERSON_RIDGE)
        self.starts: deque[Array] = deque(maxlen=2)  # of the last two rounds

    def improve(self, before: Point, after: Point) -> Point:
        start, end = (np.concatenate([W.ravel(), H.ravel()]) for W, H in (before, after))
        units = np.concatenate([np.full(part.size, np.abs(part).max() or 1.0) for part in after])
        self.starts.append(start)
        targets = [self.anderson.propose(end, (end - start) / units), 2 * end - self.starts[0]]
        directions = [target - end for target in targets if target is not None]
        best, lowest = after, self.problem.reduced_value(*after)
        for direction in directions:
            reached = np.inf
            for length in 2.0 ** np.arange(-2, 10):
                W, H = np.split(end + length * direction, [after[0].size])
                W = W.reshape(after[0].shape) * (after[0] != 0)
                trial = self.problem.penalty.balance(W, H.reshape(after[1].shape))
                previous, reached = reached, self.problem.reduced_value(*trial)
                if reached >= previous:
                    break
                if reached < lowest:
                    best, lowest = trial, reached
        return best


def _prune(problem: SplitProblem, point: Point, settled: bool) -> Point:
    """Zero dying blocks and, once progress has settled, any block or topic not worth its cost."""
    (W, H), penalty = point, problem.penalty
    norms = penalty.masses(W) ** (1 / problem.p)
    doubtful = (norms > 0) & (settled | (norms < NEGLIGIBLE * norms.max()))
    removals = [(view, topic) for view, topic in np.argwhere(doubtful)]
    if settled:
        removals += [(slice(None), topic) for topic in range(problem.n_topics)] + [(slice(None),) * 2]
    lowest = problem.reduced_value(W, H) if removals else np.inf
    for blocks in removals:
        kept = np.ones_like(norms)
        kept[blocks] = 0.0
        trial = penalty.balance(W * penalty.expand(kept), H)
        if (reached := problem.reduced_value(*trial)) <= lowest:
            (W, H), lowest = trial, reached
    return W, H
