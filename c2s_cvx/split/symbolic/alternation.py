"""method="cvxpy": exact, monotone alternation over the CVXPY models, with safeguarded extrapolation."""

from collections import deque
from contextlib import suppress

import numpy as np

from c2s_cvx._support import conic
from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.validation import Array
from c2s_cvx.split.certificate import certify
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import BlockSolution, SplitSolution, conclude, conclude_block
from c2s_cvx.split.start import Point, RidgeFits
from c2s_cvx.split.subproblems import FitSubproblem, ScaleSubproblem, Subproblem, block_subproblems
from c2s_cvx.split.symbolic.models import CompiledModel, solve_scales
from c2s_cvx.status import SolverError

_MEMORY = 8  # rounds that the extrapolation looks back
_ANDERSON_RIDGE = 1e-12
_NEGLIGIBLE = 1e-6  # an entry this far below the largest may be an interior-point method's zero


def solve_block(
    subproblem: Subproblem, solver: str | None, tol: float, max_iter: int | None
) -> BlockSolution:
    """One convex subproblem through its CVXPY model. `max_iter` limits the conic solver."""
    solver = conic.solver_name(solver)
    if isinstance(subproblem, ScaleSubproblem):
        return conclude_block(
            subproblem, solve_scales(subproblem, solver, max_iter), None, tol, bool(max_iter)
        )
    assert isinstance(subproblem, FitSubproblem)
    x, dual = _solve(CompiledModel(subproblem, solver), subproblem, tol, max_iter)
    return conclude_block(subproblem, x, dual, tol, bool(max_iter))


def _solve(
    model: CompiledModel, subproblem: FitSubproblem, tol: float, max_iter: int | None = None
) -> tuple[Array, Array]:
    """The model's point, with exact zeros where they are no worse, and the sharper of two dual vectors."""
    accuracy = min(1e-11, 1e-3 * tol)
    x, dual = model.solve(subproblem, accuracy, max_iter)
    # The solver's tolerance is absolute below 1, too coarse for the tiny objective of separable data.
    share = subproblem.objective(x) / (subproblem.problem.null_objective or 1.0)
    for factor in (1e-2, 1e-4):  # finer still, and rounding makes the answer worse
        if share >= 0.1 or subproblem.gap(x, dual) <= tol * subproblem.objective(x):
            break
        with suppress(SolverError):
            finer = model.solve(subproblem, factor * accuracy, max_iter)
            x, dual = min((x, dual), finer, key=lambda pair: subproblem.gap(*pair))
    cleaned = np.where(np.abs(x) > _NEGLIGIBLE * np.abs(x).max(), x, 0.0)
    x = min(np.zeros_like(x), cleaned, x, key=subproblem.objective)
    own = subproblem.problem.loss_function.dual(subproblem.problem.rows.y, subproblem.fitted(x))
    return x, min(dual, own, key=lambda candidate: subproblem.gap(x, candidate))


class Alternation:
    """The three compiled models of one data set. They serve for any penalties."""

    def __init__(self, problem: SplitProblem, solver: str | None) -> None:
        solver = conic.solver_name(solver)
        zeros = (np.zeros(problem.shape_of(name)) for name in "ABH")
        blocks = block_subproblems(problem, *zeros)
        self.models = {name: CompiledModel(subproblem, solver) for name, subproblem in blocks.items()}
        self.starts = RidgeFits(problem).starts

    def solve(self, problem: SplitProblem, point: Point, tol: float, max_iter: int) -> SplitSolution:
        """Alternate until the certificate holds, nothing moves, or `max_iter` rounds are done."""

        def value(point: Point) -> float:
            return problem.reduced_objective(*point)

        def factors() -> tuple[Array, Array, Array]:
            return *problem.penalty.factor(point[0]), point[1]

        def propose(subproblem: FitSubproblem, x: Array) -> Array:
            return _solve(self.models[subproblem.block], subproblem, tol)[1]

        terms, extrapolation = [problem.terms(*factors())], _Extrapolation(problem)
        for iterations in range(1, max_iter + 1):
            before, stepped = sum(terms[-1]), self._round(problem, *factors(), tol)
            settled = before - value(stepped) <= tol * max(before, problem.resolution)
            candidate = _prune(problem, extrapolation.improve(point, stepped), settled)
            reached = problem.terms(*problem.penalty.factor(candidate[0]), candidate[1])
            if moved := sum(reached) < before:
                point = candidate
                terms.append(reached)
            if (
                not moved
                or iterations == max_iter
                or (settled and before - sum(reached) <= 10 * tol * before)
            ):
                stationarity = certify(problem, *factors(), propose, tol)
                if stationarity.largest <= tol or not moved:
                    break
        return conclude(
            problem, factors(), stationarity, terms,
            method="cvxpy", iterations=iterations, max_iter=max_iter, tol=tol,
        )  # fmt: skip

    def _round(self, problem: SplitProblem, A: Array, B: Array, H: Array, tol: float) -> Point:
        """A, B and H in turn, each kept only if it is better; then the closed-form B and balance."""
        point = {"A": A, "B": B, "H": H}
        for name, model in self.models.items():
            subproblem = block_subproblems(problem, **point)[name]
            point[name] = min(_solve(model, subproblem, tol)[0], point[name], key=subproblem.objective)
        return problem.penalty.balance(point["A"] * problem.penalty.expand(point["B"]), point["H"])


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
        best, lowest = after, self.problem.reduced_objective(*after)
        for direction in directions:
            reached = np.inf
            for length in 2.0 ** np.arange(-2, 10):
                W, H = np.split(end + length * direction, [after[0].size])
                W = W.reshape(after[0].shape) * (after[0] != 0)
                trial = self.problem.penalty.balance(W, H.reshape(after[1].shape))
                previous, reached = reached, self.problem.reduced_objective(*trial)
                if reached >= previous:
                    break
                if reached < lowest:
                    best, lowest = trial, reached
        return best


def _prune(problem: SplitProblem, point: Point, settled: bool) -> Point:
    """Zero dying blocks and, once progress has settled, any block or topic not worth its cost."""
    (W, H), penalty = point, problem.penalty
    lowest, norms = problem.reduced_objective(W, H), penalty.masses(W) ** (1 / problem.p)
    doubtful = (norms > 0) & (settled | (norms < _NEGLIGIBLE * norms.max()))
    removals = [(view, topic) for view, topic in np.argwhere(doubtful)]
    if settled:
        removals += [(slice(None), topic) for topic in range(problem.n_topics)] + [(slice(None),) * 2]
    for blocks in removals:
        kept = np.ones_like(norms)
        kept[blocks] = 0.0
        trial = penalty.balance(W * penalty.expand(kept), H)
        if (reached := problem.reduced_objective(*trial)) <= lowest:
            (W, H), lowest = trial, reached
    return W, H
