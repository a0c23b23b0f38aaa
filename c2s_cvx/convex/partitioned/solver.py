"""Solving and certifying over Dask partitions: the outer loop, with a pass over the rows for each step.

A *layout* arranges the rows on the cluster. It can `survey` them, and `minimise` the loss's quadratic model.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from c2s_cvx._support import cluster
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.partitioned.crossed import Crossed, is_crossed
from c2s_cvx.convex.partitioned.few_cells import FewCells, most_grams
from c2s_cvx.convex.partitioned.many_cells import ManyCells
from c2s_cvx.convex.partitioned.sums import Request, Sums, certificate, find_move
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.loop import Evaluation, InnerSolver, Iterate, minimise

Layout = FewCells | ManyCells | Crossed

_MODEL_SHARE = 0.02  # of the accuracy asked for: beside a pass over the rows, a sharper minimiser is free
_FINEST_ACCURACY = 1e-14
_SETTLED = 1e-4  # of the objective: after a larger decrease under a changing model, no proof is tried
_DEPENDENT = "the unpenalised features are not provably independent. Drop one, centre them, or add a penalty"


class PartitionIterate(Iterate):
    """An iterate whose every evaluation is a pass over the partitions. Its `rows` are that pass's `Sums`."""

    shortest_step = 0.01  # each try costs a pass, and the models are damped
    wants_models = False

    def __init__(
        self, problem: SumOfTerms, layout: Layout, tol: float, max_iter: int | None, start: Point | None
    ) -> None:
        super().__init__(problem, tol, max_iter, start)
        self.layout = layout
        nobody = Grouping.whole(0)  # the groupings are too heavy to send with every task
        self.terms = {name: term._replace(grouping=nobody) for name, term in problem.terms.items()}

    def request(self, point: Point) -> Request:
        """What a pass at this point is to sum."""
        return Request(self.terms, self.problem.loss_function, point, self.layout.local, self.wants_models)

    def evaluate(self, point: Point) -> Evaluation:
        request = self.request(point)
        sums = self._survey(request)
        return Evaluation(point, certificate(sums, request).objective, sums)

    def certify(self) -> Certificate:
        """From the last pass and, if any weights are free, one more."""
        sums = self.current.rows
        request = self.request(self.point)
        if sums.free_gram.size:
            move = find_move(sums)
            if move is None:
                return replace(certificate(sums, request), obstacle=_DEPENDENT)
            request = request._replace(with_model=False, move=move)
            sums = self._survey(request)
        return certificate(sums, request)

    def _survey(self, request: Request) -> Sums:
        sums = self.layout.survey(request)
        if sums.rows != self.problem.n_rows:
            raise ValueError(
                f"the frame had {self.problem.n_rows:,} rows when first read, and now {sums.rows:,}"
            )
        return sums


class _ModelSteps(InnerSolver):
    """Each step goes to the minimiser that the layout finds. Under the squared loss the first is exact."""

    def __init__(self, layout: Layout) -> None:
        self.name = layout.name

    def improve(self, iterate: PartitionIterate) -> bool:
        point, objective, sums = iterate.current
        request = iterate.request(point)
        if iterate.proof is None and certificate(sums, request).relative_gap <= iterate.tol:
            iterate.error = 0.0
            return True
        is_exact = iterate.problem.loss_function.quadratic
        iterate.wants_models = not is_exact
        proposal = iterate.layout.minimise(
            request, sums, max(_MODEL_SHARE * iterate.accuracy, _FINEST_ACCURACY)
        )
        sums = sums._replace(grams=0.0)  # free this model before the next pass forms another
        iterate.current = Evaluation(point, objective, sums)
        iterate.advance(iterate.evaluate(proposal))
        gain = abs(1 - iterate.current.objective / (objective or 1.0))
        iterate.mismatch = gain**2
        iterate.error = 0.0 if is_exact or gain <= _SETTLED else gain
        return True


def has_few_cells(problem: SumOfTerms) -> bool:
    """Whether the rows can stay where they are."""
    return len(problem.source.cells.sizes) <= most_grams(problem.n_features)


@contextmanager
def _iterate(
    problem: SumOfTerms, start: Point | None, tol: float = 0.0, max_iter: int | None = None
) -> Iterator[PartitionIterate]:
    """Shards need workers that can spill them to disk, so without a client they get a cluster of threads."""
    can_stay = has_few_cells(problem)
    with nullcontext() if can_stay else cluster.client():
        kind = FewCells if can_stay else Crossed if is_crossed(problem) else ManyCells
        yield PartitionIterate(problem, kind(problem), tol, max_iter, start)


def certify_partitioned(problem: SumOfTerms, point: Point) -> Certificate:
    """The certificate of any point, from its own residuals."""
    with _iterate(problem, point) as iterate:
        iterate.current = iterate.evaluate(point)
        return iterate.certify()


def zero_levels(problem: SumOfTerms) -> dict[str, float]:
    """For each term, the dual norm of the correlations at zero."""
    with _iterate(problem, None) as iterate:
        sums = iterate.current.rows
    return {
        name: sums.levels[name] if name in sums.levels else term.dual_norm(sums.correlations[name])
        for name, term in problem.terms.items()
    }


def solve_partitioned(problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
    """The outer loop, over the layout that suits the problem."""
    with _iterate(problem, start, tol, max_iter) as iterate:
        iterate.wants_models = True
        return minimise(iterate, iter([_ModelSteps(iterate.layout)]))
