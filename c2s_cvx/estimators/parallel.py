"""Independent jobs through joblib, with progress on a terminal."""

from collections.abc import Callable, Sequence
from typing import Any

from joblib import Parallel, delayed

from c2s_cvx._support.progress import track


def run_jobs(
    function: Callable[..., Any],
    argument_tuples: Sequence[tuple[Any, ...]],
    n_jobs: int | None = None,
    description: str = "",
) -> list[Any]:
    """`function(*arguments)` for each tuple, in order, on whichever joblib backend is active."""
    try:
        parallel = Parallel(n_jobs=n_jobs, return_as="generator")
    except ValueError:  # this backend hands over all results at once, so there is no progress to show
        parallel = Parallel(n_jobs=n_jobs)
    results = parallel(delayed(function)(*job) for job in argument_tuples)
    return list(track(results, len(argument_tuples), description))
