"""Using every core for many small BLAS calls.

BLAS's own threads slow such calls down, so a large solve holds BLAS to one thread and spreads
`nogil` kernels over as many Python threads as BLAS was allowed. The threads live for one call,
which keeps forking safe.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Result = TypeVar("Result")


class _Budget:
    """BLAS's thread count is process-wide: the first solve in lowers it, and the last one out restores it."""

    def __init__(self) -> None:
        self.controller: Any = None
        self.limit: Any = None
        self.holders: list[int] = []
        self.reset()

    def reset(self) -> None:
        if self.holders:
            self.limit.restore_original_limits()
        self.lock = threading.Lock()
        self.holders = []
        self.workers = 1


_BUDGET = _Budget()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BUDGET.reset)


@contextmanager
def own_threads() -> Iterator[None]:
    """Inside, BLAS uses one thread and `spread` uses the rest."""
    with _BUDGET.lock:
        if not _BUDGET.holders:
            if _BUDGET.controller is None:
                import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
                from threadpoolctl import ThreadpoolController

                _BUDGET.controller = ThreadpoolController().select(user_api="blas")
            _BUDGET.workers = min(
                (pool.num_threads for pool in _BUDGET.controller.lib_controllers), default=1
            )
            _BUDGET.limit = _BUDGET.controller.limit(limits=1)
        _BUDGET.holders.append(threading.get_ident())
    try:
        yield
    finally:
        with _BUDGET.lock:
            _BUDGET.holders.remove(threading.get_ident())
            if not _BUDGET.holders:
                _BUDGET.limit.restore_original_limits()


def spread(
    function: Callable[..., Result], pieces: Sequence[tuple[int, int]], *arguments: Any
) -> list[Result]:
    """`function(first, last, *arguments)` for each piece. Ctrl-C takes effect between pieces."""
    if len(pieces) == 1:
        return [function(*pieces[0], *arguments)]
    # Solves in several threads of the caller's already keep the cores busy.
    if len(set(_BUDGET.holders)) != 1 or _BUDGET.workers == 1:
        return [function(first, last, *arguments) for first, last in pieces]
    pool = ThreadPoolExecutor(min(_BUDGET.workers, len(pieces)))
    try:
        return list(pool.map(lambda piece: function(*piece, *arguments), pieces))
    finally:
        pool.shutdown(cancel_futures=True)
