"""A solver in any language, run as a program that reads one file and writes another."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from c2s_cvx._support.validation import choice, number
from c2s_cvx.files import layout
from c2s_cvx.files.answers import read_parts
from c2s_cvx.testing.crosschecks.findings import Arguments, Outcome, file_variables

_OUTPUT_BYTES = 1500
_IDS = re.compile(r"attribute|user|term\d+_by\d*")
# Reads a process group's id, and kills the group when its input closes, as it does however we die.
_WATCHDOG = ("/bin/sh", "-c", 'read group && { read never; kill -s KILL -- "-$group"; }')


class ProgramFailure(Exception):
    """A run gave no answer. `output` is the end of what the program printed."""

    def __init__(self, outcome: Outcome, message: str, output: str) -> None:
        super().__init__(message)
        self.outcome, self.output = outcome, output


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
        self.timeout, self.format = number("timeout", timeout), format
        try:
            self.words = _split(command) if isinstance(command, str) else [*map(os.fspath, command)]
        except ValueError as error:
            raise ValueError(f"command cannot be split into words: {error}") from None
        for marker in ("{problem}", "{answer}"):
            if not any(marker in word for word in self.words):
                raise ValueError(f"command must contain {marker}, as in 'prog {{problem}} {{answer}}'")
        if shutil.which(self.words[0]) is None:
            raise ValueError(f"command starts with {self.words[0]!r}, which is not a program that can be run")

    def run(self, arguments: Arguments, shapes: dict[str, tuple[int, ...]]) -> dict[str, np.ndarray]:
        """The variables named in `shapes`, as the program wrote them for these arguments."""
        with tempfile.TemporaryDirectory(prefix="c2s-cvx-", ignore_cleanup_errors=True) as folder:
            problem, answer = (Path(folder, f"{name}.{self.format}") for name in ("problem", "answer"))
            layout.write(problem, _numbered(file_variables(arguments)))
            words = [
                word.replace("{problem}", str(problem)).replace("{answer}", str(answer))
                for word in self.words
            ]
            status, output = self._execute(words)
            if status is None:
                raise ProgramFailure(Outcome.TIMEOUT, f"it did not finish within {self.timeout:g} s", output)
            if status:
                raise ProgramFailure(Outcome.EXCEPTION, f"it exited with status {status}", output)
            if not answer.is_file():
                message = f"it wrote nothing to {{answer}}, which is a .{self.format} file"
                raise ProgramFailure(Outcome.INVALID, message, output)
            try:
                return read_parts(answer, shapes)
            except ValueError as error:
                raise ProgramFailure(
                    Outcome.INVALID, str(error).replace(folder + os.sep, ""), output
                ) from None

    def _execute(self, words: list[str]) -> tuple[int | None, str]:
        # Output goes to a file: a pipe would be held open by any process that the program leaves behind.
        with tempfile.TemporaryFile() as log:
            with _running(words, log) as process:
                try:
                    status = process.wait(self.timeout)
                except subprocess.TimeoutExpired:
                    status = None
            log.seek(max(log.seek(0, os.SEEK_END) - _OUTPUT_BYTES, 0))
            return status, log.read(_OUTPUT_BYTES).decode(errors="replace").strip()


def _split(command: str) -> list[str]:
    hidden = re.sub(r"""\\(?![\s"'])""", "\0", command)  # no argument can hold a NUL
    return [word.replace("\0", "\\") for word in shlex.split(hidden)]


@contextmanager
def _running(words: list[str], log: IO[bytes]) -> Iterator[subprocess.Popen[Any]]:
    """Start a program. Unless it has finished, it ends with the block, or with this process."""
    with ExitStack() as stack:
        start = partial(subprocess.Popen, stdout=log, stderr=log, start_new_session=True)
        if os.name == "posix":
            watchdog: Any = stack.enter_context(start(_WATCHDOG, stdin=subprocess.PIPE, bufsize=0))
            stack.callback(watchdog.kill)
        process = stack.enter_context(start(words, stdin=subprocess.DEVNULL))
        try:
            if os.name == "posix":
                watchdog.stdin.write(b"%d\n" % process.pid)
            yield process
        finally:
            if process.poll() is None:  # out of time, or interrupted: stop its children too
                os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()


def _numbered(variables: dict[str, Any]) -> dict[str, Any]:
    """Text ids as their ranks, so that a program need not read text."""
    return variables | {
        name: np.unique(variables[name], return_inverse=True)[1]
        for name in variables
        if _IDS.fullmatch(name) and np.asarray(variables[name]).dtype.kind == "U"
    }
