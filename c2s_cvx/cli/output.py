"""What commands print. Users' text is never read as markup or as terminal control."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import typer

from c2s_cvx._support.text import WIDTH, printable, wrapped
from c2s_cvx.status import Status

_STDOUT = 1  # file descriptors
_STDERR = 2

CERTIFIED = (Status.OPTIMAL, Status.STATIONARY, Status.ZERO)
CERTIFICATE = ("status", "objective", "relative_gap")  # what every report says of a solution


def conclude(report: Any, passed: bool = True) -> None:
    """Print a dictionary as JSON, or anything else as text. Exit with status 1 unless it passed."""
    if isinstance(report, dict):
        # Strict JSON has no infinity or NaN, so those become the strings "inf" and "nan".
        strict = json.loads(json.dumps(report, default=_plain), parse_constant=lambda word: str(float(word)))
        print(json.dumps(strict, indent=2))
    else:
        say(report)
    if not passed:
        raise typer.Exit(1)


def fields_of(source: Any, *names: str) -> dict[str, Any]:
    """These attributes, by name."""
    return {name: getattr(source, name) for name in names}


def say(message: Any, *, error: bool = False) -> None:
    """Print one message. Errors and warnings go to standard error, and are wrapped only on a terminal."""
    if error and sys.stderr.isatty():
        message = wrapped(message, shutil.get_terminal_size().columns)
    print(printable(message), file=sys.stderr if error else sys.stdout)


def prose(message: Any) -> str:
    """Text within the terminal's width, or 80 columns in a pipe."""
    return wrapped(message, shutil.get_terminal_size().columns if sys.stdout.isatty() else WIDTH)


@contextmanager
def diverted_stdout() -> Iterator[None]:
    """Send to standard error all that the user's code prints: from Python, C or a process that it starts."""
    sys.stdout.flush()
    original = os.dup(_STDOUT)
    try:
        os.dup2(_STDERR, _STDOUT)
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original, _STDOUT)
        os.close(original)


def end_stdout() -> None:
    """Send the rest to standard error, such as what C and Fortran flush only at exit."""
    try:
        sys.stdout.flush()
    finally:
        os.dup2(_STDERR, _STDOUT)


def print_table(headers: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table. Cells wrap to fit the terminal, or 80 columns in a pipe, and are never cut."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(Text(printable(header)), overflow="fold") for header in headers)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else WIDTH).print(table)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
