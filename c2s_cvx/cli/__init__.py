"""The `c2s-cvx` command.

The modules of the subcommands import the numerical stack
only inside functions, so that `--help` answers at once.
"""

import gc
import io
import sys
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Annotated

import typer

from c2s_cvx.cli import checks, fit, predict, solve
from c2s_cvx.cli.options import repeat_list_options, ungrouped
from c2s_cvx.cli.output import end_stdout, say
from c2s_cvx.status import ConvergenceWarning, SolverError

_INTERRUPTED = 130  # the status that typer gives to Ctrl-C
_OBJECTS_PER_COLLECTION = 100_000

app = typer.Typer(
    help="Certified solvers and cross-checks for multi-task models. "
    "Exit status: 0 for success, 1 for a failed check or an uncertified solve, 2 for bad input.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (solve.solve, checks.check, checks.crosscheck, checks.verify, fit.fit, predict.predict):
    app.command()(ungrouped(_command))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"c2s-cvx {version('c2s-cvx')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Bad input gets a message, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a legacy console has no Greek letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), ExitStack() as stack:
            if arguments is None:  # the process is ours, and ends with the command
                stack.callback(end_stdout)
                # Imports make objects that live to the end, and searching those for cycles takes a second.
                gc.set_threshold(_OBJECTS_PER_COLLECTION)
                stack.callback(gc.freeze)
            warnings.simplefilter("default", ConvergenceWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}", error=True)
            app(
                repeat_list_options(list(sys.argv[1:] if arguments is None else arguments)),
                prog_name="c2s-cvx",
            )
    except SystemExit as stop:
        if stop.code == _INTERRUPTED and arguments is None:
            # Die of the signal, as a shell expects. A normal exit would wait for a kernel that is under way.
            sys.excepthook = lambda *_: None
            raise KeyboardInterrupt from None
        return int(stop.code or 0)
    except (ValueError, OSError, MemoryError, ImportError, SolverError) as error:  # some readers are optional
        say(f"error: {_describe(error)}", error=True)
        return 1 if isinstance(error, SolverError) else 2
    return 0


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or "out of memory"
