"""Solving and certifying a problem whose rows are in Dask partitions."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from c2s_cvx._support import cluster
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.partitioned import few_cells
from c2s_cvx.convex.partitioned.crossed import Crossed, is_crossed
from c2s_cvx.convex.partitioned.layout import PartitionIterate
from c2s_cvx.convex.partitioned.many_cells import ManyCells
from c2s_cvx.convex.partitioned.sums import levels
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.loop import minimise


def has_few_cells(n_cells: int, n_features: int) -> bool:
    """Whether the rows can stay where they are."""
    return n_cells * (n_features + 1) ** 2 <= few_cells.MAX_GRAM_ENTRIES


@contextmanager
def _iterate(
    problem: SumOfTerms, start: Point | None, tol: float = 0.0, max_iter: int | None = None
) -> Iterator[PartitionIterate]:
    """Shards need workers that can spill them to disk, so without a client they get a cluster of threads."""
    can_stay = has_few_cells(len(problem.source.cells.sizes), problem.n_features)
    with nullcontext() if can_stay else cluster.client():
        kind = few_cells.FewCells if can_stay else Crossed if is_crossed(problem) else ManyCells
        yield PartitionIterate(problem, kind(problem), tol, max_iter, start)


def certify_partitioned(problem: SumOfTerms, point: Point) -> Certificate:
    """The certificate of any point, from its own residuals."""
    with _iterate(problem, point) as iterate:
        iterate.current = iterate.evaluate(point)
        return iterate.certify()


def zero_levels(problem: SumOfTerms) -> dict[str, float]:
    """For each term, the dual norm of the correlations at zero."""
    with _iterate(problem, None) as iterate:
        return levels(iterate.current.rows, iterate.request(iterate.point))


def solve_partitioned(problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
    """The outer loop. Under the squared loss its first step is exact."""
    with _iterate(problem, start, tol, max_iter) as iterate:
        iterate.wants_models = True
        return minimise(iterate, iter([iterate.layout]))
