"""Running work on Dask, which is optional: a local cluster, and sums over partitions with progress."""

import logging
import operator
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import reduce
from importlib.util import find_spec
from typing import Any

from c2s_cvx._support.text import track

_LOOPBACK = "127.0.0.1"
_BRANCHING = 4  # results merged by one task, which holds them all

# A cluster that we start is not Dask's default, or another thread would use it until it was taken away.
_OWN_CLIENT: ContextVar[Any] = ContextVar("client", default=None)
_CONFIGURING = threading.Lock()  # Dask's configuration belongs to the whole process


def is_dask(table: Any) -> bool:
    """Whether this is a Dask data frame or series. Dask is not imported to find out."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(table, module.DataFrame | module.Series)


def require_dask() -> None:
    """Raise `ValueError`, saying how to install it, if any part of Dask is missing."""
    if not all(map(find_spec, ("dask", "distributed", "pyarrow"))):
        raise ValueError("work on partitions needs Dask. In a clone, run `pip install '.[dask]'`")


def current_client() -> Any:
    """The client of the enclosing `client` block, or else the user's `distributed.Client`, or None."""
    if "distributed" not in sys.modules:
        return None
    try:
        return _OWN_CLIENT.get() or sys.modules["distributed"].default_client()
    except ValueError:
        return None


@contextmanager
def client(address: str | None = None) -> Iterator[Any]:
    """A client of the scheduler at `address`, or the current one, or that of a cluster for this block."""
    require_dask()
    import distributed

    with ExitStack() as stack:
        connected = current_client()
        if address or not connected:
            scheduler = address or _private_cluster(stack)
            connected = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
        stack.callback(_OWN_CLIENT.reset, _OWN_CLIENT.set(connected))
        yield connected


def _private_cluster(stack: ExitStack) -> Any:
    """Threads of this process, which nobody else can reach. They end with the stack.

    Whoever can connect to a Dask scheduler can run code on it, so this one talks through queues in memory.
    Workers import from their scratch folder and unpickle what they spill there, so only we may enter it.
    Dask cannot do without its HTTP ports, but they serve no page.
    """
    import dask
    import distributed
    from distributed.comm.inproc import global_manager

    # Only a label. Without one Dask looks up a route to the internet, and warns if there is none.
    global_manager._ip = getattr(global_manager, "_ip", None) or _LOOPBACK
    scratch = tempfile.TemporaryDirectory(dir=dask.config.get("temporary-directory"))
    settings = {
        "temporary-directory": stack.enter_context(scratch),
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    options = {"protocol": "inproc://", "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    with _CONFIGURING, dask.config.set(settings):
        cluster = distributed.SpecCluster(
            scheduler={"cls": distributed.Scheduler, "options": options},
            workers={0: {"cls": distributed.Worker, "options": options}},
            silence_logs=logging.CRITICAL,
        )
    return stack.enter_context(cluster)


def partitions(frame: Any) -> list[Any]:
    """The frame's partitions, reading only the columns needed. Dask's full optimiser would join some."""
    return frame.simplify().to_delayed(optimize_graph=False)


def constant(value: Any) -> Any:
    """A value that many tasks take, as one node of the graph."""
    import dask

    return dask.delayed(value, traverse=False)


def task(function: Callable[..., Any], *arguments: Any) -> Any:
    """A call to be made later. Only whole arguments may be results of other tasks."""
    import dask
    from dask.delayed import Delayed
    from dask.task_spec import DataNode

    # Dask would search plain arguments for tasks, and as nodes of their own they would upset its ordering.
    inline = (each if isinstance(each, Delayed) else DataNode(None, each) for each in arguments)
    return dask.delayed(function, pure=False)(*inline)


def total(parts: Sequence[Any], add: Callable[[Any, Any], Any], description: str) -> Any:
    """The sum of these tasks' results, added up on the workers in an order that never changes.

    A result of None counts as nothing.
    """
    level = list(parts)
    while len(level) > 1:
        level = [task(_add_up, add, *level[k : k + _BRANCHING]) for k in range(0, len(level), _BRANCHING)]
    return compute(level, description, parts)[0]


def total_over(
    shards: Sequence[Any], method: Callable[..., Any], arguments: Sequence[Any], description: str
) -> Any:
    """The sum of the arrays `method(shard, *arguments)`."""
    shared = [constant(each) for each in arguments]
    return total([task(method, shard, *shared) for shard in shards], operator.add, description)


def compute(tasks: Sequence[Any], description: str, steps: Sequence[Any] | None = None) -> list[Any]:
    """The results of these tasks, with a progress bar that counts `steps` or the tasks themselves."""
    import dask

    connected = current_client()
    if connected is None:
        return list(dask.compute(*tasks))
    # Waiting for a step's own result would keep it in memory, so we wait for something small made of it.
    futures = _run(connected, tasks, [task(id, step) for step in steps or ()], description)
    return connected.gather(futures)


def persist(tasks: Sequence[Any], description: str) -> list[Any]:
    """These tasks, with their results kept on the workers of the current client."""
    import dask

    return [dask.delayed(future) for future in _run(current_client(), tasks, [], description)]


def _run(connected: Any, tasks: Sequence[Any], steps: list[Any], description: str) -> list[Any]:
    import dask
    import distributed

    # Ids and weights travel in the graph on purpose: scattered data would be lost with a worker.
    with _CONFIGURING, dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
        futures = connected.compute([*tasks, *steps])
    try:
        watched = futures[len(tasks) :] or futures
        for future in track(distributed.as_completed(watched, connected.loop), len(watched), description):
            if future.status == "error":
                future.result()
    except BaseException as error:
        connected.cancel(futures)
        if isinstance(error, distributed.KilledWorker):
            raise MemoryError(
                "a partition killed every worker that took it up, most likely by filling its memory. "
                "Use smaller files or row groups, or give the workers more memory"
            ) from error
        raise
    return futures[: len(tasks)]


def _add_up(add: Callable[[Any, Any], Any], *parts: Any) -> Any:
    present = [part for part in parts if part is not None]
    return reduce(add, present) if present else None
