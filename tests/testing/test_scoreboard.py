"""The scoreboard blames a library only for what it does in its own terms."""

import sys
from dataclasses import replace

import numpy as np
import pytest

import c2s_cvx as c2s
from reference.adapters import scoreboard
from reference.adapters.scoreboard import ENTRIES, TOLERANCES, rows

LASSO, FEW = ENTRIES[0], {"catalogue": False, "examples": 4, "unit_orders": 0, "condition_orders": 0}


def test_a_fault_of_the_adapter_is_not_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(scoreboard, "TOLERANCES", {"tight": TOLERANCES["tight"]})

    def doubled(problem):
        arguments = LASSO.translation.arguments(problem)
        return arguments | {"alpha": 2 * arguments["alpha"]}

    faulty = replace(LASSO, translation=replace(LASSO.translation, arguments=doubled))
    [(_, _, right, _, wrong, *_, smallest)] = rows(faulty, sys.executable, tmp_path, **FEW)
    assert "not confirmed" in right and wrong == "0 (0)" and smallest == "not confirmed"


def test_a_right_adapter_gets_every_easy_case_right(tmp_path):
    _, (_, setting, right, *_) = rows(LASSO, sys.executable, tmp_path, **FEW)
    assert (setting, right) == ("tight", "4 of 4")


@pytest.mark.filterwarnings("ignore::c2s_cvx.testing.UndecidedWarning")
def test_only_an_answer_that_breaks_its_librarys_rule_is_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr(scoreboard, "TOLERANCES", {"default": 1e-13})  # which that setting does not reach
    options = FEW | {"examples": 8}
    [(_, _, _, within, wrong, *_, smallest)] = rows(LASSO, sys.executable, tmp_path, **options)
    assert within > 0 and wrong == "0 (0)" and not smallest
    stricter = replace(LASSO, limits=(0, 0))
    [(_, _, _, none, wrong, *_)] = rows(stricter, sys.executable, tmp_path, **options)
    assert none == 0 and wrong == f"{within} (0)"


@pytest.mark.parametrize("entry", ENTRIES[3:], ids=lambda entry: entry.function.__name__)
def test_a_rule_is_met_at_the_optimum_and_broken_away_from_it(entry):
    translation = entry.translation
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=(40, 2)), np.ones(40)]
    example = translation.example
    terms = {name: c2s.Term(term.penalty, features=term.features) for name, term in example.terms.items()}
    problem = c2s.Problem(X, np.sign(X[:, 0] + random.normal(size=40)), terms, loss=example.loss)
    weights, intercept = translation.answer(problem, c2s.solve(problem, tol=1e-13).coefficients)
    arguments = translation.arguments(problem) | {"intercept": intercept}
    best = translation.objective(weights=weights, **arguments)
    for factor in (1.0, 0.8):
        excess = translation.objective(weights=factor * weights, **arguments) - best
        assert (entry.rule(weights=factor * weights, excess=excess, **arguments) <= entry.limits[0]) == (
            factor == 1
        )
