"""Progress for long work. Short work, and anything not on a terminal, shows nothing."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 1.0


def is_terminal() -> bool:
    """Whether someone is watching standard error."""
    return sys.stderr is not None and sys.stderr.isatty()


def track(items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Yield the items; once that has taken a second, draw a bar on standard error."""
    remaining = iter(items)
    started = time.monotonic()
    visible = is_terminal() and threading.current_thread() is threading.main_thread()
    for done, item in enumerate(remaining, 1):
        yield item
        if visible and time.monotonic() - started > _QUIET_SECONDS:
            from rich import progress
            from rich.console import Console

            console = Console(stderr=True)
            yield from progress.track(remaining, description, total, done, console=console, transient=True)
