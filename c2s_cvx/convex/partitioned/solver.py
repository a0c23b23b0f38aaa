"""The fast method and the certificate over partitions: proximal Newton steps, with a pass for each."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from c2s_cvx._support import cluster
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.partitioned import few_cells
from c2s_cvx.convex.partitioned.blocks import without_groupings
from c2s_cvx.convex.partitioned.crossed import Crossed, is_crossed
from c2s_cvx.convex.partitioned.many_cells import ManyCells
from c2s_cvx.convex.partitioned.sums import Request, Sums, certificate, find_move, levels
from c2s_cvx.convex.solution import Outcome

_MAX_ITERATIONS = 50
_LENGTHS = (1.0, 0.3, 0.1, 0.01)  # of a step, tried in turn
_FIRST_ACCURACY, _FINEST_ACCURACY = 0.01, 1e-14  # of a model's minimiser: a share of `tol`, and at best
_ROUGHEST = 1e-4  # while the model itself is still rough
_SETTLED = (
    1e-4  # of the objective: after a larger decrease of a loss that is not quadratic, no proof is tried
)
_ROUNDING = 1e-12  # of the objective
_MAX_IDLE = 2
_DEPENDENT = "the unpenalised features are not provably independent. Drop one, centre them, or add a penalty"


def has_few_cells(n_cells: int, n_features: int) -> bool:
    """Whether the rows can stay where they are."""
    return n_cells * (n_features + 1) ** 2 <= few_cells.MAX_GRAM_ENTRIES


class Passes:
    """Passes over a problem's rows, however they are laid out."""

    def __init__(self, problem: SumOfTerms, layout: few_cells.FewCells | ManyCells | Crossed) -> None:
        self.problem, self.layout, self.terms = problem, layout, without_groupings(problem.terms)

    def request(self, point: Point) -> Request:
        return Request(self.terms, self.problem.loss_function, point, self.layout.local)

    def survey(self, request: Request, with_model: bool = False) -> Sums:
        sums = self.layout.survey(request, with_model)
        if sums.rows != self.problem.n_rows:
            raise ValueError(
                f"the frame had {self.problem.n_rows:,} rows when first read, and now {sums.rows:,}"
            )
        return sums

    def prove(self, request: Request, sums: Sums) -> Certificate:
        """The certificate, from a pass and, if any weights are free, one more."""
        if not sums.free_gram.size:
            return certificate(sums, request)
        if (move := find_move(sums)) is None:
            return replace(certificate(sums, request), obstacle=_DEPENDENT)
        request = request._replace(move=move)
        return certificate(self.survey(request), request)


@contextmanager
def passes(problem: SumOfTerms) -> Iterator[Passes]:
    """Shards need workers that can spill them to disk, so without a client they get a cluster of threads."""
    if has_few_cells(len(problem.source.cells.sizes), problem.n_features):
        yield Passes(problem, few_cells.FewCells(problem))
    else:
        with cluster.client():
            yield Passes(problem, Crossed(problem) if is_crossed(problem) else ManyCells(problem))


def certify_partitioned(problem: SumOfTerms, point: Point) -> Certificate:
    """The certificate of any point, from its own residuals."""
    with passes(problem) as rows:
        return rows.prove(request := rows.request(point), rows.survey(request))


def zero_levels(problem: SumOfTerms) -> dict[str, float]:
    """For each term, the dual norm of the correlations at zero."""
    with passes(problem) as rows:
        request = rows.request(problem.zero_point())
        return levels(rows.survey(request), request)


def solve_partitioned(problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
    """Step until the certificate meets `tol`. Under the squared loss the first step is exact."""
    limit, quadratic = max_iter or _MAX_ITERATIONS, problem.loss_function.quadratic
    with passes(problem) as rows:
        request = rows.request(start or problem.zero_point())
        proof = certificate(rows.survey(request, with_model=True), request)
        history, idle, decrease = [proof.objective], 0, 0.0 if quadratic else 1.0
        while proof.relative_gap > tol and len(history) <= limit and idle < _MAX_IDLE and not proof.obstacle:
            accuracy = max(tol * _FIRST_ACCURACY ** (1 + idle), _FINEST_ACCURACY, _ROUGHEST * decrease**2)
            proposal = rows.layout.minimise(request, accuracy)
            for length in _LENGTHS:
                trial = rows.request(proposal if length == 1 else _between(request.point, proposal, length))
                found = certificate(sums := rows.survey(trial, with_model=not quadratic), trial)
                if found.objective <= proof.objective * (1 + _ROUNDING):
                    break
            else:
                break
            gain = 1 - found.objective / proof.objective
            if quadratic or gain <= _SETTLED or len(history) == limit:
                found = rows.prove(trial, sums)
            idle += gain <= _ROUNDING and not found.gap < proof.gap / 2
            request, proof, decrease = trial, found, 0.0 if quadratic else gain
            history.append(proof.objective)
        return Outcome(request.point, proof, history, len(history) > limit, (rows.layout.stage,))


def _between(origin: Point, end: Point, length: float) -> Point:
    return {name: W + length * (end[name] - W) for name, W in origin.items()}
