"""method="fast": descent on the reduced problem, a search over the blocks in use, and a certified finish."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from c2s_cvx.split import blocks
from c2s_cvx.split.certificate import Stationarity, certify
from c2s_cvx.split.descent import Iterate, Landscape
from c2s_cvx.split.moves import rays, sure_move, trial_moves
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.quadratic import Expansions
from c2s_cvx.split.solution import SplitSolution, conclude
from c2s_cvx.split.start import Point, RidgeFits
from c2s_cvx.split.subproblems import FeatureSubproblem, FitSubproblem
from c2s_cvx.validation import Array

_COARSE = 1e-5  # relative progress per sweep at which jumps are tried
_TRIAL_SWEEPS = 30
_FINISHES = 30  # attempts at the certificate

Terms = tuple[float, float, float, float]


class FastSolver:
    """What the fast method keeps of one data set between penalties and starts."""

    def __init__(self, problem: SplitProblem) -> None:
        self.expansions = Expansions(problem)
        self.fits = RidgeFits(problem, self.expansions.exact)

    def solve(self, problem: SplitProblem, start: Point, tol: float, max_iter: int) -> SplitSolution:
        """Descend from `start` until the certificate holds, progress stops, or `max_iter` sweeps are made."""
        run = _Run(problem, self.expansions, max_iter)
        position = run.search(run.begin(*start, self.fits), max(tol, _COARSE))
        accuracy, previous = 2 * tol, np.inf
        for attempt in range(_FINISHES):
            position = run.relax(position, accuracy, eager=attempt > 0)
            factors, stationarity = run.finish(position, tol)
            if stationarity.largest <= tol or run.exhausted:
                break
            if attempt > 2 and stationarity.objective > previous * (1 - 0.1 * tol):
                break
            previous, accuracy = stationarity.objective, max(0.1 * accuracy, 1e-15)
            position = run.position(factors[0] * problem.penalty.expand(factors[1]), factors[2])
        return conclude(
            problem, factors, stationarity, run.history,
            method="fast", iterations=run.sweeps, max_iter=max_iter, tol=tol,
        )  # fmt: skip


class _Position(NamedTuple):
    W: Array
    H: Array
    value: float


class _Run:
    """One descent: its count of sweeps and its history."""

    def __init__(self, problem: SplitProblem, expansions: Expansions, max_iter: int) -> None:
        self.problem, self.expansions, self.max_iter = problem, expansions, max_iter
        self.exact = Landscape(expansions.exact, problem.penalty) if expansions.exact else None
        self.sweeps, self.damping = 0, 0.0
        self.history: list[Terms] = []

    @property
    def exhausted(self) -> bool:
        return self.sweeps >= self.max_iter

    def record(self, loss: float, penalty_A: float, penalty_B: float, penalty_H: float) -> float:
        value = loss + penalty_A + penalty_B + penalty_H
        if not self.history or value < self.lowest:
            self.history.append((loss, penalty_A, penalty_B, penalty_H))
            self.lowest: float = value
        return value

    def position(self, W: Array, H: Array) -> _Position:
        """A point with its objective from the raw rows."""
        return _Position(W, H, self.record(*self.problem.terms(*self.problem.penalty.factor(W), H)))

    def begin(self, W: Array, H: Array, fits: RidgeFits) -> _Position:
        if np.count_nonzero(W.any(axis=1)) > self.expansions.capacity:  # a dense start on wide data
            strengths = np.square(W @ H * fits.units).sum(axis=1)
            W = W * (np.argsort(np.argsort(-strengths)) < self.expansions.capacity // 4)[:, None]
        return self.position(W, H)

    def landscape(self, position: _Position, damping: float = 0.0) -> tuple[Landscape, Iterate]:
        """The objective with the loss expanded about this position, and the position in it."""
        penalty, landscape = self.problem.penalty, self.exact
        if landscape is None:
            weights = penalty.weights(penalty.best_B(position.W))
            landscape = Landscape(self.expansions.about(position.W, position.H, weights, damping), penalty)
        return landscape, landscape.at(position.W[landscape.model.features])

    def settle(
        self,
        landscape: Landscape,
        point: Iterate,
        accuracy: float,
        rival: float = np.inf,
        eager: bool = False,
    ) -> Iterate:
        """Descend until a sweep gains less than `accuracy`. A trial stops once it has beaten its `rival`, or
        clearly will not."""
        steps, check, first = landscape.descend(point, eager), 3, point.value
        p, q = self.problem.p, self.problem.q
        for sweeps in range(1, self.max_iter - self.sweeps + 1):
            before, (point, _) = point.value, next(steps)
            self.sweeps += 1
            if landscape is self.exact:
                share = point.cost / (p + q)
                self.record(point.loss, q * share, p * share, p * q / 2 * share)
            gain = before - point.value
            if rival < np.inf:
                if point.value < rival or point.value - rival > (_TRIAL_SWEEPS - sweeps) * max(gain, 0.0):
                    break
                continue
            done = gain <= accuracy * abs(point.value) + landscape.noise
            if landscape is not self.exact:  # a model is not worth solving much better than it fits
                done |= gain <= 1e-3 * (first - point.value)
            if done or sweeps == check:
                check = sweeps + min(sweeps, 10)
                moved = sure_move(landscape, point, rays(landscape, point, revive=False))
                if moved and not self.exhausted:
                    point, steps = moved, landscape.descend(moved, eager)
                elif done:
                    break
        return point

    def relax(self, position: _Position, accuracy: float, eager: bool = False) -> _Position:
        """Descend on the true objective. A model that misleads is damped until it is an upper bound."""
        while not self.exhausted:
            landscape, point = self.landscape(position, self.damping)
            point = self.settle(landscape, point, accuracy, eager=eager)
            if landscape is self.exact:
                return _Position(point.W, point.H, point.value)
            reached = self.position(landscape.full(point, len(position.W)), point.H)
            promised, gained = position.value - point.value, position.value - reached.value
            if gained >= 0:
                position = reached
            if promised <= accuracy * position.value + landscape.noise or (gained < 0 and self.damping == 1):
                break
            if gained < 0.25 * promised:
                self.damping = min(max(4 * self.damping, 1 / 256), 1.0)
            else:
                self.damping = self.damping / 4 if self.damping > 1e-4 else 0.0
        return position

    def search(self, position: _Position, accuracy: float) -> _Position:
        """Descend, and jump to other blocks and topics for as long as that leads lower."""
        position = self.relax(position, accuracy)
        while not self.exhausted and (lower := self.jump(position, accuracy)):
            position = lower
        if position.value > self.problem.null_objective and not self.exhausted:
            return self.position(np.zeros_like(position.W), np.zeros_like(position.H))
        return position

    def jump(self, position: _Position, accuracy: float) -> _Position | None:
        landscape, point = self.landscape(position)
        found = rays(landscape, point, revive=True)
        rival = point.value - 1e-2 * accuracy * position.value - landscape.noise
        trials = (
            self.settle(landscape, landscape.at(W), accuracy, rival)
            for W in trial_moves(landscape, point, found)
        )
        for trial in chain([sure_move(landscape, point, found)], trials):
            if trial and trial.value < rival and ((trial.masses > 0) != (point.masses > 0)).any():
                W = landscape.full(trial, len(position.W))
                landed = _Position(W, trial.H, trial.value) if self.exact else self.position(W, trial.H)
                landed = self.relax(landed, accuracy)
                if landed.value < position.value * (1 - 1e-2 * accuracy):
                    return landed
        return None

    def finish(self, position: _Position, tol: float) -> tuple[tuple[Array, Array, Array], Stationarity]:
        """Solve for A exactly, so that its own residual certifies it, and certify all three blocks."""
        problem, (W, H, _) = self.problem, position
        A, B = problem.penalty.factor(W)
        features = FeatureSubproblem(problem, B, H)
        if self.exact and not self.exhausted:
            A = problem.penalty.factor(blocks.minimise_model(features, self.exact.model, W, 0.5 * tol), B)[0]
            stationarity = certify(problem, A, B, H, _propose, tol)
            if stationarity.gains["A"] <= tol:
                return (A, B, H), stationarity
        dual = None
        if not self.exhausted:
            answer = blocks.solve_block(features, A, tol, 20, self.expansions)
            A, dual = answer.x, answer.dual
        stationarity = certify(
            problem, A, B, H, lambda block, x: dual if block.block == "A" else _propose(block, x), tol
        )
        return (A, B, H), stationarity


def _propose(subproblem: FitSubproblem, x: Array) -> Array | None:
    return (
        None
        if subproblem.block == "A"
        else blocks.newton_dual(subproblem, x, blocks.small_step(subproblem, x))
    )
