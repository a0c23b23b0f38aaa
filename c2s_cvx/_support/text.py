"""What a terminal is shown: text, in which users' own stays text, and the progress of long work."""

import re
import sys
import textwrap
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")

_QUIET_SECONDS = 1.0  # shorter work shows no progress
WIDTH = 80  # of reports, and of whatever goes into a pipe
_ASIDE = re.compile(r"\([^()\n]{,60}\)")  # a short one stays on one line
_TIE = "\0"  # printable text has none


def printable(value: Any) -> str:
    """`str(value)` with control characters spelled out, so that it cannot steer a terminal. Newlines stay."""
    text = str(value)
    escapes = {ord(letter): ascii(letter)[1:-1] for letter in set(text) - {"\n"} if not letter.isprintable()}
    return text.translate(escapes)


def wrapped(value: Any, width: int = WIDTH, indent: int = 4) -> str:
    """`printable(value)` within `width` columns. A long line hangs by `indent`, and no word is cut."""
    text = _ASIDE.sub(lambda aside: aside[0].replace(" ", _TIE), printable(value))
    lines = (
        textwrap.fill(
            line,
            width,
            subsequent_indent=" " * (len(line) - len(line.lstrip()) + indent),
            break_on_hyphens=False,
            break_long_words=False,
        )
        for line in text.split("\n")
    )
    return "\n".join(lines).replace(_TIE, " ")


def printed_table(table: Any, most_rows: int, digits: int = 4) -> str:
    """The top of a data frame, with its index. Empty cells are blank, and empty columns left out."""

    def cell(value: Any) -> str:
        return f"{value:.{digits}g}" if isinstance(value, float) else printable(value)

    top = table.head(most_rows).astype(object).reset_index(allow_duplicates=True).dropna(axis=1, how="all")
    text = top.map(cell, na_action="ignore").fillna("").rename(columns=printable).to_string(index=False)
    return text + f"\n… and {len(table) - most_rows:,} more" * (len(table) > most_rows)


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
