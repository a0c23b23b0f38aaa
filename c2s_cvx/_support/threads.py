"""Using every core for many small BLAS calls.

BLAS's own threads slow such calls down, so a large solve holds BLAS to one thread and spreads
`nogil` kernels over as many Python threads as BLAS was allowed. The threads live for one call,
which keeps forking safe.
"""

import atexit
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")

PIECE_WORK = 4e7  # operations: worth a thread's start-up, and over soon enough for Ctrl-C
LONG_WORK = 2e9  # operations: from here on, one piece may keep Ctrl-C waiting
_POLL_SECONDS = 0.1  # on Windows, Ctrl-C cannot cut a wait short
_THREAD_NAME = "c2s_cvx pieces"


class _Budget:
    """BLAS's thread count is process-wide: the first solve in lowers it, and the last one out restores it."""

    def __init__(self) -> None:
        self.originals: dict[Any, int] = {}
        self.holders: list[int] = []
        self.lock = threading.Lock()
        self.workers = 1

    def after_fork(self) -> None:
        """The threads that held it are gone."""
        if self.holders:
            _set_threads(self.originals)
        self.holders.clear()
        self.lock = threading.Lock()


_BUDGET = _Budget()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_BUDGET.after_fork)


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    # A serial build, such as the one inside SCS, says nothing about how many cores we may use.
    return [library for library in found if _layer(library) not in ("disabled", "sequential")]


def _layer(library: Any) -> str | None:
    return getattr(library, "threading_layer", None)


def _set_threads(counts: dict[Any, int]) -> None:
    for library, count in counts.items():
        # threadpoolctl 3.8 ignores every thread but the one that last set OpenBLAS's count, which would
        # leave BLAS on one thread whenever the last solve out is not the first one in. Without this name,
        # that loss of speed is all that happens.
        getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


def _counts_per_thread(library: Any) -> bool:
    """Whether each of the caller's threads may have a count of its own, which only it can restore."""
    return library.internal_api == "mkl" or _layer(library) == "openmp"


@cache
def _cores() -> int:
    """The threads to use where no BLAS says, as with Apple's Accelerate. Parallel jobs set its variable."""
    from joblib import cpu_count

    limit = os.environ.get("VECLIB_MAXIMUM_THREADS", "")
    return max(int(limit), 1) if limit.isdecimal() else cpu_count()


@contextmanager
def own_threads() -> Iterator[None]:
    """Inside, BLAS uses one thread and `spread` uses the rest."""
    with _BUDGET.lock:
        found = {library: library.num_threads for library in _libraries()}
        if not _BUDGET.holders:
            _BUDGET.originals = found
            _BUDGET.workers = min(found.values()) if found else _cores()
        _BUDGET.holders.append(threading.get_ident())
    try:
        _set_threads(dict.fromkeys(found, 1))
        yield
    finally:
        with _BUDGET.lock:
            _BUDGET.holders.remove(threading.get_ident())
            if _BUDGET.holders:
                _set_threads({library: found[library] for library in filter(_counts_per_thread, found)})
            else:
                _set_threads(_BUDGET.originals)


def pieces(work: np.ndarray) -> list[tuple[int, int]]:
    """Consecutive ranges of about equal work. They depend on the work alone, and so does the rounding."""
    total = np.cumsum(work)
    count = int(total[-1] / PIECE_WORK)
    if count < 2:
        return [(0, len(work))]
    cuts = total.searchsorted(np.linspace(0, total[-1], count + count % 2, endpoint=False)[1:], side="right")
    return list(pairwise(np.unique([0, *cuts, len(work)]).tolist()))


def spread(
    function: Callable[..., Result], pieces: Sequence[tuple[int, int]], *arguments: Any, long: bool = False
) -> list[Result]:
    """`function(first, last, *arguments)` for each piece, in threads that Ctrl-C does not wait for.

    Where one thread would do, it is the caller's, unless a piece may be too `long` to wait for. After an
    interrupt the pieces under way run to their end, so what they write to must not be used again.
    """
    if len(pieces) == 1 and not long:  # small problems come this way at every step
        return [function(*pieces[0], *arguments)]
    # Solves in several threads of the caller's already keep the cores busy.
    workers = min(_BUDGET.workers, len(pieces)) if len(set(_BUDGET.holders)) == 1 else 1
    if workers == 1 and not long:
        return [function(first, last, *arguments) for first, last in pieces]
    results: list[Future[Result]] = [Future() for _ in pieces]
    waiting = deque(zip(pieces, results, strict=True))

    def work() -> None:
        with suppress(IndexError):  # no piece is left
            while True:
                piece, result = waiting.popleft()
                try:
                    result.set_result(function(*piece, *arguments))
                except BaseException as error:
                    result.set_exception(error)

    try:
        for _ in range(workers):
            threading.Thread(target=work, name=_THREAD_NAME, daemon=True).start()
        while wait(results, _POLL_SECONDS).not_done:
            pass
    finally:
        waiting.clear()
    return [result.result() for result in results]


@atexit.register
def _wait_for_abandoned_pieces() -> None:
    """A normal exit frees BLAS's buffers under them, which would crash. Dying of Ctrl-C frees nothing."""
    dying = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1")
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME and not dying:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # another Ctrl-C ends the process
            thread.join()
