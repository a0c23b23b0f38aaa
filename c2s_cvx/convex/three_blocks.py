"""The certificate for code that still holds a point as (θ, P, U)."""

from collections.abc import Callable
from typing import Any, NamedTuple

from c2s_cvx._support.validation import Array
from c2s_cvx.convex import solution
from c2s_cvx.convex.certificate import Certificate, certify_point
from c2s_cvx.convex.hierarchical import Blocks, as_blocks, as_point
from c2s_cvx.convex.rows.matrix import Rows


class Outcome(NamedTuple):
    blocks: Blocks
    certificate: Certificate
    history: list[float]
    exhausted: bool = False


def certify_blocks(problem: Any, blocks: Blocks, dual: Array | None = None, tol: float = 0.0) -> Certificate:
    return certify_point(problem, as_point(blocks), dual, tol)


def on_points(method: Callable[..., Outcome]) -> Any:
    def call(self: Any, problem: Any, tol: float, max_iter: int | None, start: Any) -> solution.Outcome:
        if problem.rows.is_sparse:
            state = problem.__getstate__() | {"rows": Rows(problem.rows.dense())}
            (problem := object.__new__(type(problem))).__setstate__(state)
        blocks, *rest = method(self, problem, tol, max_iter, start and as_blocks(start))
        return solution.Outcome(as_point(blocks), *rest)  # type: ignore[arg-type]

    return call
