"""What the splitting and the coordinate descents share: a sweep, repeated and extrapolated."""

import math
from abc import abstractmethod

import numpy as np

from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solvers.loop import MARGIN, InnerSolver, RowIterate
from c2s_cvx.convex.solvers.unknowns import Unknowns

_MAX_SWEEPS = 400  # on one model: about what a whole solve by Newton's method is worth
_SHARPEST = 1e-6  # the most by which steps are asked to shrink before the gap is measured again
_ANDERSON_RIDGE = 1e-10
_BRISK = 0.1  # sweeps that shrink their steps to this share are still worth more than another solver
_REJECTED = 0.02  # of the way to a proposal: no model overshoots so far
_GUARD = 1.5  # an extrapolation that lengthens the next step by more is undone


class FixedPointSolver(InnerSolver):
    """Minimises a model by sweeps from one state to the next. The gap falls in step with the sweeps' length.

    Its methods are called in the order in which they stand here, each as seldom as it can be.
    """

    memory = 10  # of the extrapolation: more gains nothing on the benchmarks
    period = 1  # sweeps from one extrapolation to the next
    sweep_cost = 1  # what one sweep counts for

    unknowns: Unknowns
    structure: list[tuple[bool, bool]] | None = None

    def take(self, problem: SumOfTerms) -> bool:
        structure = [(term.removed, term.strength > 0) for term in problem.terms.values()]
        if structure != self.structure:  # what has been kept is for other unknowns
            self.structure = structure
            self.curvature: Array | None = None
            self.anderson: Anderson | None = None
        self.problem = problem
        self.is_fresh = True
        self.length = math.inf
        return True

    @abstractmethod
    def build(self) -> None:
        """Lay out the rows for `unknowns`."""

    @abstractmethod
    def load(self, curvature: Array) -> None:
        """Weight the rows."""

    @abstractmethod
    def restart(self, weights: Array, gradient: Array) -> None:
        """Take the strengths in `unknowns`, at these weights, with a guess at minus the gradient."""

    @abstractmethod
    def begin(self, origin: Array, iterate: RowIterate) -> Array:
        """The first state on the model around the iterate, whose unknowns are `origin`."""

    @abstractmethod
    def sweep(self, state: Array) -> tuple[Array, Array]:
        """The next state, and the step to it in a metric in which the sweeps contract."""

    def vet(self, proposal: Array | None, plain: Array) -> Array | None:
        """An extrapolated state, unless the solver can tell that it is worse than the sweep's own."""
        return proposal

    def review(self) -> Array | None:
        """If the solver changes its sweep at this point, the state to go on from."""
        return None

    @abstractmethod
    def result(self) -> tuple[Array, Array | None]:
        """The last sweep's weights, and any others at which the model's slope is a sharper dual point."""

    def improve(self, iterate: RowIterate) -> bool:
        problem = self.problem
        must_restart = self.is_fresh
        if self.is_fresh:
            self.is_fresh = False
            self.unknowns = Unknowns(problem.kept_terms)
            self._estimate(iterate, 0.0)
            # The gap is of first order in the weights' error, and a model's mismatch of fourth.
            iterate.mismatch = iterate.error**4
            if iterate.error <= iterate.tol and iterate.proof is None:
                self.is_fresh = True
                return True
        origin = self.unknowns.vector(iterate.point)
        # Old curvature can put the dual point out of its range, which only the certificate sees.
        is_stale = iterate.mismatch > MARGIN * iterate.tol or iterate.failed_proofs
        if self.curvature is None:
            self.build()
        if self.curvature is None or (is_stale and not problem.loss_function.quadratic):
            self.curvature = iterate.curvature()
            self.load(self.curvature)
            must_restart = True
        if must_restart:
            if iterate.last_length > _REJECTED:  # or else the last sweeps were too rough, and must be beaten
                self.length = math.inf
            self.restart(origin, self.unknowns.vector(self.gradient))
        state = self.begin(origin, iterate)
        reduction = min(max(iterate.accuracy / (iterate.error or 1.0), _SHARPEST), MARGIN)
        is_brisk = self._repeat(state, reduction, must_restart or not problem.loss_function.quadratic)
        weights, sharper = self.result()
        dual = None
        if sharper is not None:
            dual = iterate.slope - self.curvature * problem.design.fitted(self._point(sharper - origin))
        iterate.follow(self._point(weights), self.curvature, dual)
        self._estimate(iterate, iterate.mismatch)
        return is_brisk

    def _repeat(self, state: Array, reduction: float, is_new: bool) -> bool:
        """Sweep until the steps have shrunk by `reduction`, and say whether they are brisk.

        `is_new` says that past sweeps are of no use to the extrapolation.
        """
        first_length = math.nan
        plain = None  # the sweep's own result, while an extrapolation is on trial
        count = 0
        while count < _MAX_SWEEPS:
            count += self.sweep_cost
            following, step = self.sweep(state)
            length = math.sqrt(step @ step)
            if self.anderson is None:
                self.anderson = Anderson(len(following), len(step), self.memory, _ANDERSON_RIDGE)
            if plain is not None and not length <= _GUARD * self.length:
                state, plain = plain, None
                is_new = True
                continue
            if math.isnan(first_length):  # a new model adds to the error that the last one left
                first_length = min(length, self.length)
            self.length = length
            if is_new:
                self.anderson.forget()
            if not length > reduction * first_length:
                return True
            proposal = self.review()
            is_new = proposal is not None
            if not (is_new or count // self.sweep_cost % self.period):
                proposal = self.vet(self.anderson.propose(following, step), following)
            state = following if proposal is None else proposal
            plain = None if is_new or proposal is None else following
        return self.length < _BRISK * first_length

    def _point(self, vector: Array) -> Point:
        return self.problem.zero_point() | self.unknowns.point(vector)

    def _estimate(self, iterate: RowIterate, mismatch: float) -> None:
        dual = iterate.dual
        self.gradient = iterate.gradient if dual is None else self.problem.design.correlations(dual)
        shortfall = _shortfall(self.problem, iterate.current.point, self.gradient)
        iterate.error = min(iterate.relative(shortfall) + mismatch, 1.0)


def _shortfall(problem: SumOfTerms, point: Point, gradient: Point) -> float:
    """The penalties' share of the gap, roughly: what the correlations lack of being subgradients."""
    excess = penalty = slack = 0.0
    for name, term in problem.terms.items():
        G = gradient[name]
        value = term.value(point[name])
        penalty += value
        if term.has_ridge:
            shrunk = term.shrink(term.unscaled(G), 1.0)
            slack += np.sum(np.square(shrunk) / np.where(term.ridge_column, 4 * term.ridge_column, np.inf))
        elif term.strength:
            excess = max(excess, term.dual_norm(G) / term.strength - 1)
        else:
            continue
        slack += value - np.vdot(point[name], G)
    return abs(slack) + excess * (penalty or np.inf) if excess else abs(slack)


def sweep_orders(size: int, turns: int) -> Indices:
    """The orders in which a sweep of several turns visits its coordinates. The first is the plain one.

    Where many coordinates are all a little alike, as the counts of words are, turns in one order leave a few
    slow modes in every group of rows: too many to extrapolate. Other orders scatter them, and since those are
    always the same, the sweep as a whole can still be extrapolated.
    """
    orders = np.arange(size * turns).reshape(turns, size)
    if turns > 1:
        orders[1:] = np.random.default_rng(0).permuted(orders[1:] % size, axis=1)
    return orders
