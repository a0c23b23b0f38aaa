"""Solvers run as programs. These are Python scripts that do not import the package."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time

import pytest

import c2s_cvx as c2s
from c2s_cvx.testing import Program

ONE_CASE = {"catalogue": False, "examples": 1, "max_shrinks": 0}
# One feature and one task: the cheapest block takes the whole soft-thresholded fit.
SOLVER = """
import sys
import numpy as np
p = np.load(sys.argv[1])
x, y, lambdas = p["X"][:, 0], p["y"], p["lambdas"]
blocks = np.zeros(3)
blocks[lambdas.argmin()] = np.sign(x @ y) * max(abs(x @ y) - lambdas.min() / FACTOR, 0) / (x @ x or 1)
np.savez(sys.argv[2], theta=blocks[0], P=blocks[1], U=blocks[2])
"""


def program(code, **options):
    return Program([sys.executable, "-c", code, "{problem}", "{answer}"], format="npz", **options)


def test_a_right_and_a_wrong_program():
    options = {"max_features": 1, "max_attributes": 1, "max_users": 1, "catalogue": False, "examples": 4}
    assert c2s.crosscheck(program(SOLVER.replace("FACTOR", "2")), **options).passed
    result = c2s.crosscheck(program(SOLVER.replace("FACTOR", "1")), max_shrinks=3, **options)
    assert result.diagnosis.cause == "half loss"


@pytest.mark.parametrize(
    ("code", "outcome", "says"),
    [
        ("import sys; print('\\x1b[2Jboom'); sys.exit(3)", "exception", r"\x1b[2Jboom"),
        ("input()", "exception", "status 1"),
        ("pass", "invalid", "wrote nothing"),
        ("import sys; open(sys.argv[2], 'w').write('1 2 3')", "invalid", "answer.npz: it is cut short"),
        ("import sys, numpy; numpy.savez(sys.argv[2], theta=1)", "invalid", "no variable named P or U"),
    ],
)
def test_a_run_without_an_answer_is_a_finding(code, outcome, says):
    result = c2s.crosscheck(program(code), **ONE_CASE)
    assert result.smallest.outcome == outcome and says in str(result)


@pytest.mark.skipif(os.name != "posix", reason="process groups")
def test_a_time_out_stops_the_search_and_the_programs_children(tmp_path):
    child = f"import time; time.sleep(0.6); open({str(tmp_path / 'alive')!r}, 'w')"
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    result = c2s.crosscheck(program(code, timeout=0.3))
    assert [finding.outcome for finding in result.findings] == ["timeout"]
    time.sleep(0.7)
    assert not (tmp_path / "alive").exists()


def test_no_shell_reads_the_command(tmp_path):
    command = f"'{sys.executable}' -c 'import sys; print(sys.argv[3:])' {{problem}} {{answer}}"
    command += f" $HOME {{x}} > '{tmp_path}/out'"
    assert "['$HOME', '{x}', '>'" in c2s.crosscheck(Program(command), **ONE_CASE).smallest.details
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-program {problem} {answer}", "not a program"),
        ("prog {problem}", "must contain {answer}"),
        ("", "must contain {problem}"),
        ("prog '{problem} {answer}", "cannot be split"),
    ],
)
def test_bad_commands(command, message):
    with pytest.raises(ValueError, match=message):
        Program(command)


def test_backslashes_in_a_path_stay():
    command = shlex.quote(sys.executable) + r' C:\tools\solve.py "D:\my data\new" \\host\x a\ b \"{problem}'
    expected = [r"C:\tools\solve.py", r"D:\my data\new", r"\\host\x", "a b", '"{problem}', "{answer}"]
    assert Program(command + " {answer}").words[1:] == expected


COMMAND = [sys.executable, "-m", "c2s_cvx", "crosscheck", "--examples", "1", "--no-catalogue"]


@pytest.mark.skipif(os.name != "posix", reason="signals and named pipes")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_a_program_and_its_children_end_with_crosscheck(tmp_path, name):
    os.mkfifo(pipe := tmp_path / "pipe")
    program = f"sh -c 'exec > {pipe}; sleep 0.2; echo started; sleep 30; echo alive' {{problem}} {{answer}}"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([*COMMAND, "--command", program], env=environment) as process, open(pipe) as output:
        assert output.readline() == "started\n"
        process.send_signal(getattr(signal, name))
        began = time.monotonic()
        assert output.read() == ""  # the pipe closes once the shell and `sleep` have both gone
        assert time.monotonic() - began < 25


@pytest.mark.skipif(os.name != "posix", reason="calls the C library")
def test_nothing_that_a_solver_prints_reaches_the_json(tmp_path):
    (tmp_path / "noisy.py").write_text("""if True:
        import atexit, ctypes, os, sys, c2s_cvx
        atexit.register(print, "at exit")
        def solve(problem):
            print("from Python", file=sys.__stdout__)
            ctypes.CDLL(None).puts(b"from C")
            os.system("echo from a process")
            return c2s_cvx.solve(problem)
    """)
    done = subprocess.run([*COMMAND, "noisy:solve", "--json"], cwd=tmp_path, capture_output=True, text=True)
    assert json.loads(done.stdout)["passed"]
    assert all(text in done.stderr for text in ("at exit", "from Python", "from C", "from a process"))
