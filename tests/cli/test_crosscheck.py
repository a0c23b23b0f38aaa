import json
import shlex
import sys

import numpy as np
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


@pytest.mark.parametrize(("targets", "status"), [("v['Y'] - v['offset']", 0), ("v['Y']", 1)])
def test_a_program_gets_the_outputs_and_the_offset(tmp_path, targets, status):
    X, Y, offset = np.random.default_rng(0).normal(size=(3, 8, 2))
    c2s.save_problem(path := tmp_path / "problem.mat", c2s.Problem(X, Y, {"w": c2s.Term()}, offset=offset))
    code = (
        "import sys, numpy as np; v = np.load(sys.argv[1]);"
        f"np.savez(sys.argv[2], w=np.linalg.lstsq(v['X'], {targets})[0])"
    )
    command = shlex.join([sys.executable, "-c", code, "{problem}", "{answer}"])
    cases = ["--like", str(path), "--problem", str(path), "--no-catalogue", "--examples", "0"]
    assert (
        main(["crosscheck", "--command", command, "--format", "npz", "--max-shrinks", "0", *cases]) == status
    )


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


def test_a_saved_example_and_a_reference(tmp_path, monkeypatch, capsys):
    (tmp_path / "variant.py").write_text(
        "import cvxpy as cp\n"
        "def build(p):\n"
        "    print('building')\n"
        "    w = cp.Variable(p.n_features, name='w')\n"
        "    return cp.Problem(cp.Minimize(cp.sum_squares(p.y - p.X @ w)), [w >= 0])\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    c2s.save_problem("free.mat", problem := c2s.Problem([[1.0], [2.0]], [-1, -1], {"w": c2s.Term()}))
    c2s.save_answer("answer.mat", c2s.solve(problem))
    few = ["--no-catalogue", "--examples", "2", "--json"]
    assert main(["crosscheck", "c2s_cvx:solve", "--like", "free.mat", "--problem", "free.mat", *few]) == 0
    assert json.loads(capsys.readouterr().out)["cases"] == 3
    assert (
        main(["crosscheck", "c2s_cvx:solve", "--problem", "free.mat", "--reference", "variant:build", *few])
        == 1
    )
    assert "breaks constraint 0" in json.loads(capsys.readouterr().out)["failures"][0]["message"]
    assert main(["check", "free.mat", "answer.mat", "--atol", "1e-9"]) == 0
    assert "atol = 1e-09" in capsys.readouterr().out
    assert main(["check", "free.mat", "answer.mat", "--reference", "variant:build", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["verdict"] == "invalid"
