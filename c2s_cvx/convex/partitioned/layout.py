"""The outer loop's iterate and inner solvers over partitions, with a pass for each step."""

from abc import abstractmethod
from dataclasses import replace

from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.partitioned.blocks import without_groupings
from c2s_cvx.convex.partitioned.sums import Request, Sums, certificate, find_move
from c2s_cvx.convex.solvers.loop import Evaluation, InnerSolver, Iterate

_MODEL_SHARE = 0.02  # of the accuracy asked for: beside a pass over the rows, a sharper minimiser is free
_FINEST_ACCURACY = 1e-14
_SETTLED = 1e-4  # of the objective: after a larger decrease under a changing model, no proof is tried
_DEPENDENT = "the unpenalised features are not provably independent. Drop one, centre them, or add a penalty"


class Layout(InnerSolver):
    """A way to lay out the rows on the cluster, and to minimise a model there."""

    local: tuple[str, ...] = ()  # the terms whose groups each lie within one block

    @abstractmethod
    def survey(self, request: Request, with_model: bool = False) -> Sums:
        """One pass. `with_model` says that `minimise` is likely to follow."""

    @abstractmethod
    def minimise(self, request: Request, accuracy: float) -> Point:
        """The minimiser of the penalties plus the loss's quadratic model at the request's point."""

    def improve(self, iterate: "PartitionIterate") -> bool:
        origin = iterate.current
        request = iterate.request(origin.point)
        if iterate.proof is None and certificate(origin.rows, request).relative_gap <= iterate.tol:
            iterate.error = 0.0
            return True
        is_exact = iterate.problem.loss_function.quadratic
        iterate.wants_models = not is_exact
        proposal = self.minimise(request, max(_MODEL_SHARE * iterate.accuracy, _FINEST_ACCURACY))
        iterate.advance(iterate.evaluate(proposal))
        gain = abs(1 - iterate.current.objective / (origin.objective or 1.0))
        iterate.mismatch = gain**2
        iterate.error = 0.0 if is_exact or gain <= _SETTLED else gain
        return True


class PartitionIterate(Iterate):
    """An iterate whose every evaluation is a pass over the partitions."""

    shortest_step = 0.01  # each try costs a pass, and the models are damped
    wants_models = False

    def __init__(
        self, problem: SumOfTerms, layout: Layout, tol: float, max_iter: int | None, start: Point | None
    ) -> None:
        super().__init__(problem, tol, max_iter, start)
        self.layout = layout
        self.terms = without_groupings(problem.terms)

    def request(self, point: Point) -> Request:
        """What a pass at this point is to sum."""
        return Request(self.terms, self.problem.loss_function, point, self.layout.local)

    def evaluate(self, point: Point) -> Evaluation:
        request = self.request(point)
        sums = self._survey(request, self.wants_models)
        return Evaluation(point, certificate(sums, request).objective, sums)

    def certify(self) -> Certificate:
        """From the last pass and, if any weights are free, one more."""
        sums = self.current.rows
        request = self.request(self.point)
        if not sums.free_gram.size:
            return certificate(sums, request)
        move = find_move(sums)
        if move is None:
            return replace(certificate(sums, request), obstacle=_DEPENDENT)
        request = request._replace(move=move)
        return certificate(self._survey(request, with_model=False), request)

    def _survey(self, request: Request, with_model: bool) -> Sums:
        sums = self.layout.survey(request, with_model)
        if sums.rows != self.problem.n_rows:
            raise ValueError(
                f"the frame had {self.problem.n_rows:,} rows when first read, and now {sums.rows:,}"
            )
        return sums
