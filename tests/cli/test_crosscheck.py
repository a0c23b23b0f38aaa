import json
import shlex
import sys

import pytest

import c2s_cvx as c2s
from c2s_cvx.cli import main


def test_our_own_solver(capsys):
    options = ["--loss", "logistic", "--set", "sample-weights=True", "--examples", "5", "--no-catalogue"]
    assert main(["crosscheck", "c2s_cvx:solve", *options]) == 0
    assert capsys.readouterr().out.startswith("passed: 5 right")


def test_a_chatty_module_in_the_current_folder(tmp_path, monkeypatch, capsys):
    (tmp_path / "chatty_solver.py").write_text(
        "print('hello')\ndef solve(p):\n    print(p)\n    return p.zeros()\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert main(["crosscheck", "chatty_solver:solve", "--json", "--save", "small.mat"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert not result["passed"] and "HierarchicalProblem" in result["counterexample"]["code"]
    assert c2s.load_problem("small.mat").n_rows == 1


def test_a_program_that_reads_mat_files():
    code = (
        "import sys, numpy as np, scipy.io as io; v = io.loadmat(sys.argv[1]); z, t = v['z'], v['threshold'];"
        "io.savemat(sys.argv[2], {'x': z - np.clip(z, -t, t)})"
    )
    command = shlex.join([sys.executable, "-c", code, "{problem}", "{answer}"])
    options = ["--target", "prox-theta", "--no-catalogue", "--examples", "2"]
    assert main(["crosscheck", "--command", command, *options]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give either"),
        (["solver.py"], "must be module:function"),
        (["c2s_cvx:absent"], "cannot load"),
        (["math:pi"], "must be a function"),
        (["c2s_cvx:solve", "--set", "units"], "NAME=VALUE"),
        (["c2s_cvx:solve", "--set", "tol=1"], "option of its own"),
        (["c2s_cvx:solve", "--set", "units=0"], "'unit_orders'"),
        (["c2s_cvx:solve", "--save", "small.txt"], "must end in"),
        (["--command", "absent-program {problem} {answer}"], "not a program"),
    ],
)
def test_bad_input(arguments, message, capsys):
    assert main(["crosscheck", *arguments]) == 2
    assert message in capsys.readouterr().err
