"""A child process for native code that cannot be interrupted, or cannot be trusted not to crash.

Such code ignores Ctrl-C, takes it for itself, or dies on bad input, and a thread left running in it can
abort the interpreter at exit. In a child it can simply be killed. Children are started afresh, not forked,
so threads and platforms without fork need no care. One that finishes its call is kept for the next.
"""

import atexit
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, BinaryIO, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_READY = b"c2s_cvx is serving\n"  # what comes before it was printed while Python started
_INTERRUPTED = (128 + signal.SIGINT, -signal.SIGINT)  # exit statuses, once serving and while starting

# Appending and popping are atomic, so there is no lock for a fork to copy while it is held.
_children: set["_Child"] = set()
_idle: list["_Child"] = []


class CrashError(RuntimeError):
    """The child process died during a call."""


def call(
    function: Callable[Parameters, Result], /, *arguments: Parameters.args, **options: Parameters.kwargs
) -> Result:
    """`function(*arguments, **options)`, computed in a child process that Ctrl-C ends at once.

    The function must be importable, and its arguments, result and exceptions are pickled. Its warnings and
    output are dropped, and it has a working folder of its own. The first call pays for the child's imports.
    """
    while True:
        child = _take_child()
        try:
            failed, value = child.exchange((function, arguments, options))
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            status = child.stop()
            if status not in _INTERRUPTED:
                cause = f"signal {-status}" if status < 0 else f"status {status}"
                raise CrashError(f"its process ended with {cause}") from error
            # Ctrl-C in a terminal reaches the child too, which is how threads other than the main one hear
            # of it. A program that handles the signal for itself still gets its result.
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                raise KeyboardInterrupt from None
            continue
        except BaseException:
            child.stop()
            raise
        _idle.append(child)
        if failed:
            raise value
        return value


class _Child(Popen[bytes]):
    """The parent's end: a process that runs `serve`, and the pipes to it."""

    stdin: Any
    stdout: Any
    is_ready = False

    def exchange(self, request: Any) -> tuple[bool, Any]:
        self.is_ready = self.is_ready or any(line.endswith(_READY) for line in self.stdout)
        _send(self.stdin, request)
        return pickle.load(self.stdout)

    def stop(self) -> int:
        """End the process, and return its exit status."""
        self.kill()
        self.disconnect()
        return self.wait()

    def disconnect(self) -> None:
        _children.discard(self)
        # Beneath the buffers: flushing would send half a request, or wait on another thread's lock.
        self.stdin.raw.close()
        self.stdout.raw.close()


def _take_child() -> _Child:
    """An idle child that is still alive, or a new one."""
    with suppress(IndexError):
        while True:
            child = _idle.pop()
            if child.poll() is None:
                return child
            child.stop()
    command = [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)]
    child = _Child(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
    _children.add(child)
    return child


def _send(stream: BinaryIO, message: Any) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle.pop().stop()


def _leave_to_parent() -> None:
    """A forked copy of this process must neither use the children nor hold their pipes open."""
    _idle.clear()
    for child in list(_children):
        child.disconnect()
        child.returncode = 0  # not ours to wait for


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)


def serve() -> None:
    """The child's side: answer calls until the parent's end of the pipe closes."""
    # The pipes leave the standard streams. What a library prints must not mix with the replies, and on
    # Windows a library that looks at standard input as it loads, as SCS does, hangs while a thread reads it.
    incoming = open(os.dup(0), "rb")  # noqa: SIM115
    replies = open(os.dup(1), "wb")  # noqa: SIM115
    os.write(1, _READY)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    if hasattr(signal, "sigwait"):
        # Blocked in every thread, the signal never reaches a handler that a library installs.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        threading.Thread(target=_exit_on_interrupt, daemon=True).start()
    else:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(incoming, requests), daemon=True).start()
    try:
        while True:
            _send(replies, _answer(*requests.get()))
    finally:
        os._exit(1)


def _answer(function: Callable[..., Any], arguments: Any, options: Any) -> tuple[bool, Any]:
    try:
        return False, function(*arguments, **options)
    except Exception as error:
        return True, error


def _receive(incoming: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """Reading in a thread of its own notices the parent's death in the middle of a call."""
    try:
        while True:
            requests.put(pickle.load(incoming))
    finally:
        os._exit(1)


def _exit_on_interrupt() -> None:
    signal.sigwait({signal.SIGINT})
    os._exit(_INTERRUPTED[0])
