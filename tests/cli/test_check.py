import json

import numpy as np
import pytest

import c2s_cvx as c2s
from c2s_cvx.cli import main
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe, SplitRecipe

PROBLEM = HierarchicalRecipe().build()


@pytest.fixture
def run(tmp_path, capsys):
    def run(problem, answer, *options):
        c2s.save_problem(tmp_path / "problem.npz", problem)
        c2s.save_answer(tmp_path / "answer.mat", answer)
        status = main(["check", str(tmp_path / "problem.npz"), str(tmp_path / "answer.mat"), *options])
        return status, "".join(capsys.readouterr())

    return run


def test_a_right_answer(run):
    status, text = run(PROBLEM, c2s.solve(PROBLEM), "--exact")
    assert status == 0 and text.startswith("optimal") and "exact arithmetic" in text


def test_a_wrong_answer_as_json(run):
    doubled = 2 * np.array(PROBLEM.lambdas)
    status, text = run(PROBLEM, c2s.solve(PROBLEM.replace(lambdas=doubled)), "--json")
    report = json.loads(text)
    assert status == 1 and report["verdict"] == "suboptimal" and report["implied_lambdas"] == doubled.tolist()
    assert report["diagnoses"][0]["cause"] == "half loss"


def test_a_report_fits_80_columns(run):
    text = run(PROBLEM, c2s.solve(PROBLEM.replace(sample_weight=0.5)), "--exact", "--atol", "1e-12")[1]
    assert "diagnosis" in text and max(map(len, text.splitlines())) <= 80


def test_nan_is_a_failed_check_and_not_bad_input(run):
    status, text = run(PROBLEM, [zero * np.nan for zero in PROBLEM.zeros()], "--json")
    assert status == 1 and json.loads(text)["verdict"] == "invalid"


def test_split_and_its_blocks(run):
    problem = SplitRecipe(loss="logistic").build()
    solution = c2s.solve(problem)
    assert run(problem, solution)[1].startswith("stationary")
    assert run(problem.subproblem("H", A=solution.A, B=solution.B), solution.H)[0] == 0
    assert run(problem, (0 * solution.A, 0 * solution.B, 0 * solution.H))[0] == 1


def test_bad_input(run, capsys):
    status, text = run(SplitRecipe().build(), c2s.solve(PROBLEM))
    assert status == 2 and "no variable named A or B or H" in text
    assert main(["check", "absent.npz", "absent.mat"]) == 2
    assert capsys.readouterr().err.startswith("error: absent.npz: No such file")


def test_the_help_is_whole_and_there_is_a_version(capsys):
    assert main(["--help"]) == 0 and "...\n" not in capsys.readouterr().out.partition("Commands:")[2]
    assert main(["--version"]) == 0 and capsys.readouterr().out.startswith("c2s-cvx 0.")
