"""method="fast": descent on the reduced problem, a search over the blocks in use, and a certified finish."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.threads import own_threads
from c2s_cvx._support.validation import Array
from c2s_cvx.split.certificate import Stationarity
from c2s_cvx.split.fast import blocks
from c2s_cvx.split.fast.axes import PrincipalAxes
from c2s_cvx.split.fast.descent import Descent
from c2s_cvx.split.fast.moves import rays, sure_move, trial_moves
from c2s_cvx.split.fast.quadratic import Expansions
from c2s_cvx.split.fast.reduced import Iterate, ReducedObjective
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import SplitSolution, conclude
from c2s_cvx.split.start import Point, RidgeFits
from c2s_cvx.split.subproblems import FeatureSubproblem

_COARSE = 1e-5  # relative progress per sweep at which jumps are tried
_THREADED_FLOPS = 3e8  # of a Gram matrix; below it, BLAS's threads cost more than they save
_TRIAL_SWEEPS = 30
_CHEAP_NEWTON = 5  # sweeps
_FINISHES = 30  # attempts at the certificate

Factors = tuple[Array, Array, Array]


class FastSolver:
    """What the fast method keeps of one data set between penalties and starts."""

    def __init__(self, problem: SplitProblem) -> None:
        largest = max(X.size for X in problem.rows.designs) * problem.n_features
        self.threads = own_threads if largest < _THREADED_FLOPS else nullcontext
        with self.threads():
            self.axes = PrincipalAxes(problem) if problem.p == 2 and problem.rows.shared else None
            inner = self.axes.rotated(problem) if self.axes else problem
            self.expansions = Expansions(inner)
            self.fits = RidgeFits(inner, self.expansions.exact)

    def starts(self, problem: SplitProblem, first: Point | None, restarts: int, seed: int) -> Iterator[Point]:
        """Starting points for `solve`, as `RidgeFits.starts` makes them."""
        if self.axes:
            problem, first = self.axes.rotated(problem), first and (self.axes.forward(first[0]), first[1])
        return self.fits.starts(problem, first, restarts, seed)

    def solve(self, problem: SplitProblem, start: Point, tol: float, max_iter: int) -> SplitSolution:
        """Descend from one of `starts` until the certificate holds, progress stops, or the sweeps run out."""
        with self.threads():
            return self._solve(problem, start, tol, max_iter)

    def _solve(self, problem: SplitProblem, start: Point, tol: float, max_iter: int) -> SplitSolution:
        run = _Run(self.axes.rotated(problem) if self.axes else problem, self.expansions, max_iter)
        position = run.search(run.position(*self._within_capacity(*start)), max(tol, _COARSE))
        accuracy, previous = 2 * tol, np.inf
        for attempt in range(_FINISHES):
            position = run.tidy(run.relax(position, accuracy, eager=attempt > 0))
            (A, B, H), stationarity = run.finish(position, tol)
            stuck = attempt > 2 and stationarity.objective > previous * (1 - 0.1 * tol)
            if stationarity.largest <= tol or run.exhausted or stuck:
                break
            previous, accuracy = stationarity.objective, max(0.1 * accuracy, 1e-15)
            position = run.position(A * run.problem.penalty.expand(B), H)
        if self.axes:  # only the raw rows can certify
            A = self.axes.back(A)
            stationarity = blocks.certify_sharply(problem, A, B, H, tol, run.dual)
        return conclude(
            problem, (A, B, H), stationarity, run.history,
            method="fast", iterations=run.sweeps, max_iter=max_iter, tol=tol,
        )  # fmt: skip

    def _within_capacity(self, W: Array, H: Array) -> Point:
        """A dense start on wide data is cut to its strongest features; the others can come back later."""
        if np.count_nonzero(W.any(axis=1)) <= self.expansions.capacity:
            return W, H
        ranks = np.argsort(np.argsort(-np.square(W @ H * self.fits.units).sum(axis=1)))
        return W * (ranks < self.expansions.capacity // 2)[:, None], H


class _Position(NamedTuple):
    W: Array
    H: Array
    value: float
    descent: Descent | None = None  # the one that led here, if its reduced is exact and it can go on


class _Run:
    """One solve: its count of sweeps and its history."""

    def __init__(self, problem: SplitProblem, expansions: Expansions, max_iter: int) -> None:
        self.problem, self.expansions, self.max_iter = problem, expansions, max_iter
        self.exact = ReducedObjective(expansions.exact, problem.penalty) if expansions.exact else None
        self.sweeps, self.damping, self.lowest = 0, 0.0, np.inf
        self.trusted = True  # whether the last model kept its promise
        self.dual: Array | None = None  # of the last exact solve for A, if it needed one
        self.history: list[tuple[float, float, float, float]] = []

    @property
    def exhausted(self) -> bool:
        return self.sweeps >= self.max_iter

    def record(self, loss: float, penalty_A: float, penalty_B: float, penalty_H: float) -> float:
        """Add a point to the history, unless it is a trial that lies above the best so far."""
        value = loss + penalty_A + penalty_B + penalty_H
        if value < self.lowest:
            self.history.append((loss, penalty_A, penalty_B, penalty_H))
            self.lowest = value
        return value

    def position(self, W: Array, H: Array) -> _Position:
        """A point with its true objective."""
        problem, Theta = self.problem, W @ H
        loss = self.exact.model.value(Theta.T) if self.exact else problem.total_loss(problem.fitted_by(Theta))
        return _Position(W, H, self.record(loss, *problem.penalty.terms(*problem.penalty.factor(W), H)))

    def descent(self, position: _Position, damping: float = 0.0, eager: bool = False) -> Descent:
        """A descent from this position, with the loss expanded about it."""
        if position.descent:
            return position.descent
        penalty, reduced = self.problem.penalty, self.exact
        if reduced is None:
            weights = penalty.weights(penalty.best_B(position.W))
            model = self.expansions.about(position.W, position.H, weights, damping, reuse=self.trusted)
            reduced = ReducedObjective(model, penalty)
        return Descent(reduced, reduced.at(position.W[reduced.model.features]), eager)

    def step(self, descent: Descent) -> Iterate:
        point, p, q = descent.step(), self.problem.p, self.problem.q
        self.sweeps += 1
        if self.exact:
            share = point.cost / (p + q)
            self.record(point.loss, q * share, p * share, p * q / 2 * share)
        return point

    def settle(self, descent: Descent, accuracy: float) -> Iterate:
        """Descend until a sweep gains less than `accuracy`, removing blocks that are not worth their cost."""
        first = descent.point.value
        while not self.exhausted:
            point = self.step(descent)
            enough = accuracy * abs(point.value) + point.noise
            if not self.exact and enough < descent.gain <= 1e-3 * (first - point.value):
                break  # a model is not worth solving much better than it fits
            if descent.gain <= enough and descent.price <= _CHEAP_NEWTON:
                descent.newton()  # on ill-conditioned data a sweep can gain little while far from the end
            if descent.gain <= enough:
                break
            point = descent.point
            due = descent.sweeps in (4, 8, 14) or descent.sweeps % 24 == 0
            if due and (
                moved := sure_move(descent.reduced, point, rays(descent.reduced, point, revive=False))
            ):
                descent.restart(moved)
        return descent.point

    def relax(self, position: _Position, accuracy: float, eager: bool = False) -> _Position:
        """Descend on the true objective. A model that misleads is damped until it is an upper bound."""
        while not self.exhausted:
            descent = self.descent(position, self.damping, eager)
            point = self.settle(descent, accuracy)
            if self.exact:
                return _Position(point.W, point.H, point.value, descent)
            reached = self.position(descent.reduced.full(point, len(position.W)), point.H)
            promised, gained = position.value - point.value, position.value - reached.value
            if gained >= 0:
                position = reached
            if promised <= accuracy * position.value + point.noise or (gained < 0 and self.damping == 1):
                break
            self.trusted = 0.5 * promised < gained < 1.5 * promised
            if gained < 0.25 * promised:
                self.damping = min(max(4 * self.damping, 1 / 256), 1.0)
            else:
                self.damping = self.damping / 4 if self.damping > 1e-4 else 0.0
        return position

    def search(self, position: _Position, accuracy: float) -> _Position:
        """Descend, and jump to other blocks and topics for as long as that leads lower."""
        position = self.relax(position, accuracy)
        if position.value > self.problem.null_objective:
            position = self.position(np.zeros_like(position.W), np.zeros_like(position.H))
        for _ in range(20 + 5 * self.problem.n_views * self.problem.n_topics):
            if self.exhausted or not (lower := self.jump(position, accuracy)):
                break
            if lower.value > position.value * (
                1 - accuracy
            ):  # perhaps it only won because descent was cut short
                accuracy = max(0.1 * accuracy, 1e-10)
            position = lower
        return position

    def jump(self, position: _Position, accuracy: float) -> _Position | None:
        """A lower position with other blocks in use, if one of the moves finds it."""
        descent = self.descent(position)
        reduced, point, margin = descent.reduced, descent.point, 1e-2 * accuracy * position.value
        found, rival = rays(reduced, point, revive=True), point.value - margin - point.noise
        trials = (
            self.trial(Descent(reduced, reduced.at(W)), rival) for W in trial_moves(reduced, point, found)
        )
        for trial in chain([sure_move(reduced, point, found)], trials):
            if trial and trial.value < rival and (trial.used != point.used).any():
                W = reduced.full(trial, len(position.W))
                if self.exact:
                    return self.relax(_Position(W, trial.H, trial.value, Descent(reduced, trial)), accuracy)
                if (
                    landed := self.relax(self.position(W, trial.H), accuracy)
                ).value < position.value - margin:
                    return landed
        return None

    def trial(self, descent: Descent, rival: float) -> Iterate:
        """Descend until the rival value is beaten, or clearly will not be."""
        while descent.point.value >= rival and not self.exhausted:
            point = descent.step()
            self.sweeps += 1
            if point.value - rival >= (_TRIAL_SWEEPS - descent.sweeps) * max(descent.gain, 0.0):
                break
        return descent.point

    def tidy(self, position: _Position) -> _Position:
        """Zero the blocks that were still dying away when the descent ended, if that is no worse."""
        penalty = self.problem.penalty
        costs = penalty.costs(position.W)
        for share in (1e-5, 1e-9, 1e-13):
            dying = (costs > 0) & (costs <= share * position.value)
            if not dying.any():
                break
            trial = self.position(*penalty.balance(position.W * penalty.expand(~dying), position.H))
            if trial.value <= position.value + 20 * self.problem.resolution:
                return trial
        return position

    def finish(self, position: _Position, tol: float) -> tuple[Factors, Stationarity]:
        """Solve for A exactly, so that its own residual certifies it, and certify all three blocks."""
        problem, W, H, self.dual = self.problem, position.W, position.H, None
        A, B = problem.penalty.factor(W)
        features = FeatureSubproblem(problem, B, H)

        stationarity = None
        if self.exact and not self.exhausted:  # Gram matrices alone are nearly always accurate enough
            A = problem.penalty.factor(blocks.minimise_model(features, self.exact.model, W, 0.5 * tol), B)[0]
            stationarity = blocks.certify_sharply(problem, A, B, H, tol)
        if stationarity is None or stationarity.gains["A"] > tol:
            if not self.exhausted:
                answer = blocks.solve_block(features, A, tol, 20, self.expansions)
                A, self.dual = answer.x, answer.dual
            stationarity = blocks.certify_sharply(problem, A, B, H, tol, self.dual)
        penalties = problem.penalty.terms(A, B, H)
        self.record(stationarity.objective - sum(penalties), *penalties)
        return (A, B, H), stationarity
