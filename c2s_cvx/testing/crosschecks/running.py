"""One run of someone's function or program, on a copy of its inputs. Whatever goes wrong is a finding."""

import copy
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np

from c2s_cvx._support.validation import choice, number
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files.answers import Shapes, read_parts
from c2s_cvx.files.arrays import write_versioned
from c2s_cvx.testing.cases.models import arguments_of
from c2s_cvx.testing.crosschecks.findings import Arguments, Finding, Outcome, file_variables

_FRAMES = 4  # of a traceback, which end in the user's own code
_DERIVED = ("design", "layout", "labels")  # other views of the same arrays
_OUTPUT_BYTES = 1500  # enough for the end of a traceback
_IDS = re.compile(r"attribute|user|term\d+_by\d*")
# Kills the process group that follows, once its input closes: at a time-out, or however we die.
_WATCHDOG = ("/bin/sh", "-c", 'read never; kill -s KILL -- "-$0"')


class Program:
    """A command for `crosscheck`, such as "octave solve.m {problem} {answer}".

    Parameters
    ----------
    command : str or sequence of str
        A string is split into words as a shell would, but no shell runs it, and a backslash escapes only a
        space or a quote, so that Windows paths keep theirs. `{problem}` and `{answer}` become paths in a
        temporary folder.
    timeout : float
        Seconds per run. A program that is out of time is killed, with the processes that it started.
    format : {"mat", "npz"}
        The format of both files.

    Examples
    --------
    >>> import sys
    >>> Program([sys.executable, "solve.py", "{problem}", "{answer}"], format="npz").words[1:]
    ['solve.py', '{problem}', '{answer}']
    """

    def __init__(self, command: str | Sequence[str], *, timeout: float = 60.0, format: str = "mat") -> None:
        choice("format", format, ("mat", "npz"))
        self.timeout = number("timeout", timeout)
        self.format = format
        try:
            self.words = _split(command) if isinstance(command, str) else [*map(os.fspath, command)]
        except ValueError as error:
            raise ValueError(f"command cannot be split into words: {error}") from None
        for marker in ("{problem}", "{answer}"):
            if not any(marker in word for word in self.words):
                raise ValueError(f"command must contain {marker}, as in 'prog {{problem}} {{answer}}'")
        if shutil.which(self.words[0]) is None:
            raise ValueError(f"command starts with {self.words[0]!r}, which is not a program that can be run")

    def run(self, arguments: Arguments, shapes: Shapes) -> dict[str, np.ndarray] | Finding:
        """The variables named in `shapes` as the program wrote them, or the `Finding` that it did not."""
        with tempfile.TemporaryDirectory(prefix="c2s-cvx-", ignore_cleanup_errors=True) as folder:
            problem, answer = (
                os.path.join(folder, f"{name}.{self.format}") for name in ("problem", "answer")
            )
            write_versioned(problem, _numbered(file_variables(arguments)))
            words = [word.replace("{problem}", problem).replace("{answer}", answer) for word in self.words]
            status, output = _execute(words, self.timeout)

            def failure(outcome: Outcome, reason: str) -> Finding:
                return Finding(outcome, f"{outcome}: {reason}", details=output)

            if status is None:
                return failure(Outcome.TIMEOUT, f"it did not finish within {self.timeout:g} s")
            if status:
                return failure(Outcome.EXCEPTION, f"it exited with status {status}")
            if not os.path.isfile(answer):
                return failure(
                    Outcome.INVALID, f"it wrote nothing to {{answer}}, which is a .{self.format} file"
                )
            try:
                return read_parts(answer, shapes)
            except ValueError as error:
                return failure(Outcome.INVALID, str(error).replace(folder + os.sep, ""))


def _split(command: str) -> list[str]:
    hidden = re.sub(r"""\\(?![\s"'])""", "\0", command)  # no argument can hold a NUL
    return [word.replace("\0", "\\") for word in shlex.split(hidden)]


def _execute(words: list[str], timeout: float) -> tuple[int | None, str]:
    """A program's exit status, or None if it ran out of time, and the end of what it printed."""
    status = None
    # Output goes to a file: a pipe would be held open by any process that the program leaves behind.
    with tempfile.TemporaryFile() as log, ExitStack() as stack:
        start = partial(subprocess.Popen, stdout=log, stderr=log, start_new_session=True)
        process = stack.enter_context(start(words, stdin=subprocess.DEVNULL))
        stack.callback(process.kill)
        watchdog = None
        if os.name == "posix":
            watchdog = stack.enter_context(start([*_WATCHDOG, str(process.pid)], stdin=subprocess.PIPE))
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(timeout)
            if watchdog:
                watchdog.kill()
        log.seek(max(log.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
        return status, log.read(_OUTPUT_BYTES).decode(errors="replace").strip()


def _numbered(variables: dict[str, Any]) -> dict[str, Any]:
    """Text ids as their ranks, so that a program need not read text."""
    return variables | {
        name: np.unique(variables[name], return_inverse=True)[1]
        for name in variables
        if _IDS.fullmatch(name) and np.asarray(variables[name]).dtype.kind == "U"
    }


def run(solver: Any, arguments: Arguments, shapes: Shapes) -> Any:
    """The solver's answer, or the `Finding` that there is none to judge."""
    if isinstance(solver, Program):
        return solver.run(arguments, shapes)

    given = copy.deepcopy(arguments)
    originals = dict(_leaves(arguments))
    copies = dict(_leaves(given))
    for name, value in copies.items():
        if isinstance(value, np.ndarray):  # a deep copy drops the read-only flag
            value.flags.writeable &= originals.get(name, value).flags.writeable
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # only the answer is judged
            answer = solver(*given.values())
    except (Exception, SystemExit) as error:
        return _exception(error)
    after: Any = dict(_leaves(given))
    for name, value in originals.items():
        if name in copies and not np.array_equal(value, after.get(name)):
            return Finding(Outcome.CHANGED_INPUTS, f"changed inputs: it altered {name}")
    return answer


def _exception(error: BaseException) -> Finding:
    frames = traceback.extract_tb(error.__traceback__)[1:][-_FRAMES:]
    message = f"{type(error).__name__}: {error}".splitlines()[0][:300]
    details = "".join(traceback.format_list(frames)).rstrip()
    if re.search("(output array|destination|sort array).*read-only", message):
        message = f"changed inputs: it writes to a read-only array, as the problem's are ({message})"
        return Finding(Outcome.CHANGED_INPUTS, message, details=details)
    if "read-only" in message:
        message += ". A problem's arrays are read-only: hand that library a copy"
    return Finding(Outcome.EXCEPTION, f"exception: {message}", details=details)


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Every public array, number and string inside a value, by its path."""
    if isinstance(value, np.ndarray | np.generic | int | float | str):
        yield name, value
        return
    if isinstance(value, Problem):
        value = arguments_of(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif isinstance(value, tuple | list):
        value = dict(enumerate(value))
    elif not isinstance(value, Mapping):
        value = {
            key: item
            for key, item in getattr(value, "__dict__", {}).items()
            if key[0] != "_" and key not in _DERIVED
        }
    for key, item in value.items():
        yield from _leaves(item, f"{name}.{key}" if name else key)
