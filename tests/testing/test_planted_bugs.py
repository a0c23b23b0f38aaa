"""Bugs planted in a correct solver that shares no code with the package. `crosscheck` must catch each."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given

import c2s_cvx as c2s
from c2s_cvx.testing import assert_optimal, hierarchical_problems
from tests.testing import fista
from tests.testing.fista import EXAMPLES, Part, Settings

# For each model, each bug and the diagnosis that it must get, if it has one.
BUGS = {
    "paper": {
        "half loss": "half loss",
        "mean loss": "mean loss",
        "mean per finest group": "mean per task",
        "penalty order": "penalty order",
        "group weights": "group weights",
        "second term on the wrong axis": "P on the wrong axis",
        "last term on the wrong axis": "U on the wrong axis",
        "first strength 2% high": "other penalties",
        "second strength 2% low": "other penalties",
        "last strength 1% high": "other penalties",
        "columns in order of appearance": "permuted columns",
        "centres y": "centred y",
        "500 iterations": "unconverged",
        "absolute threshold": None,
        "absolute tolerance": None,
        "epsilon in the norm": None,
        "jitter on the Gram matrix": None,
        "float32": None,
        "drops one-row groups": "one-row tasks dropped",
        "assumes sorted rows": "rows assumed sorted",
        "user ids shared by attributes": None,
        "ids as indices": None,
        "no second term for one group": None,
        "needs more rows than features": None,
        "zero strength means default": None,
        "exits if one strength is large": None,
        "divides by a zero norm": None,
        "scales X in place": None,
        "edits y behind the flag": None,
        "at most 8 features": None,
        "first 1000 rows": None,
    },
    "lasso": {
        "half mean loss": "half mean loss",
        "first strength 2% high": "other penalties",
        "fits an intercept": "fitted intercept",
        "standardises": "standardised columns",
        "standardises, and does not scale back": "standardised columns",
        "clips at zero": None,
        "floor on the strengths": None,
        "absolute threshold": None,
        "absolute tolerance": None,
        "needs more rows than features": None,
    },
    "lasso with intercept": {
        "ignores the intercept": "missing intercept",
        "penalises the intercept": "penalised intercept",
        "returns the mean of y as the intercept": "wrong intercept",
    },
    "dirty": {
        "half loss": "half loss",
        "mean per finest group": "mean per shared group",
        "penalty order": "penalty order",
        "first term on the wrong axis": "shared on the wrong axis",
        "2-norm for the maximum": "shared with another norm",
        "returns the terms in reverse": "swapped terms",
        "returns the sum as the last term": "blocks summed",
        "last strength 1% high": "other penalties",
        "first 1000 rows": None,
    },
    "crossed": {
        "mean loss": "mean loss",
        "group weights": "group weights",
        "last term on the wrong axis": "item on the wrong axis",
        "columns in order of appearance": "permuted columns",
        "takes items as nested in users": None,
        "ids as indices": None,
        "divides by a zero norm": None,
        "zero strength means default": None,
    },
}
# The fewest features that a bug needs, where that is above 3.
NEEDS_FEATURES = {"at most 8 features": 9}
OTHER_AXIS = {"FeatureL2": "GroupL2", "GroupL2": "FeatureL2", "FeatureMax": "GroupMax"}
SETTINGS = {
    "500 iterations": Settings(iterations=500),
    "absolute tolerance": Settings(relative=False, tol=1e-11),
    "epsilon in the norm": Settings(epsilon=1e-12),
    "jitter on the Gram matrix": Settings(jitter=1e-10),
    "float32": Settings(dtype=np.float32, tol=1e-6),
    "divides by a zero norm": Settings(guarded=False),
}


def plant_in_terms(bug, problem, parts):
    first, last, second = parts[0], parts[-1], parts[min(1, len(parts) - 1)]
    match bug:
        case "penalty order":
            for part, strength in zip(parts, np.roll([part.strength for part in parts], 1), strict=True):
                part.strength = strength
        case "group weights":
            for part in parts:
                part.strength *= {"L1": 1, "FeatureL2": part.count, "GroupL2": problem.n_features}[
                    part.norm
                ] ** 0.5
        case "first term on the wrong axis":
            first.norm = OTHER_AXIS[first.norm]
        case "second term on the wrong axis":
            second.norm = OTHER_AXIS[second.norm]
        case "last term on the wrong axis":
            last.norm = OTHER_AXIS[last.norm]
        case "2-norm for the maximum":
            first.norm = "FeatureL2"
        case "first strength 2% high":
            first.strength *= 1.02
        case "second strength 2% low":
            second.strength *= 0.98
        case "last strength 1% high":
            last.strength *= 1.01
        case "floor on the strengths" if first.strength:
            first.strength = max(first.strength, 1e-3 * problem.lambda_max()["w"])
        case "zero strength means default":
            for part in parts:
                part.strength = part.strength or 1.0
        case "columns in order of appearance":
            last.index = np.argsort(np.argsort(np.unique(last.index, return_index=True)[1]))[last.index]
        case "assumes sorted rows":
            second.index, last.index = np.sort(second.index), np.sort(last.index)
        case "user ids shared by attributes":
            users = [user for _, user in problem.tasks]
            last.index = np.array([users.index(user) for user in users])[last.index]
        case "takes items as nested in users":
            last.index = last.index[np.unique(second.index, return_index=True)[1]][second.index]
        case "ids as indices":
            second.index = np.array(list(problem.groups.values())[1])[second.index]
        case "no second term for one group" if second.count == 1:
            second.strength = 1e30


def plant_in_rows(bug, X, y, finest):
    weight, sizes = np.ones(len(y)), np.bincount(finest)[finest]
    match bug:
        case "half loss":
            weight /= 2
        case "mean loss":
            weight /= len(y)
        case "half mean loss":
            weight /= 2 * len(y)
        case "mean per finest group":
            weight /= sizes
        case "drops one-row groups":
            weight *= sizes > 1
        case "first 1000 rows":
            weight[1000:] = 0.0
        case "centres y":
            y = y - y.mean()
        case "fits an intercept":
            X, y = X - X.mean(axis=0), y - y.mean()
        case "needs more rows than features":
            np.linalg.cholesky(X.T @ X + np.diag(~X.any(axis=0)))
        case "scales X in place":
            X /= 2
        case "edits y behind the flag":
            y.setflags(write=True)
            y[0] += 1.0
        case "at most 8 features":
            X = X * (np.arange(X.shape[1]) < 8)
    return X, y, weight


def solve(problem, bug=None):
    if "b" in problem.terms:
        return solve_with_intercept(problem, bug)
    parts = [Part.of(term) for term in problem.terms.values()]
    if (
        bug == "exits if one strength is large"
        and np.greater_equal(problem.lambdas, problem.lambda_max()).any()
    ):
        return problem.zeros()
    plant_in_terms(bug, problem, parts)
    X, y, weight = plant_in_rows(bug, problem.X, problem.y, parts[-1].index)
    spread = np.where(X.std(axis=0) > 0, X.std(axis=0), 1.0) if "standardises" in str(bug) else 1.0
    blocks = fista.minimise(X / spread, y, weight, parts, SETTINGS.get(bug, Settings()))
    match bug:
        case "standardises":
            blocks = [blocks[0] / spread[:, None]]
        case "clips at zero":
            blocks = [np.maximum(blocks[0], 0)]
        case "absolute threshold":
            blocks = [block * (np.abs(block) > 1e-10) for block in blocks]
        case "returns the terms in reverse":
            blocks = blocks[::-1]
        case "returns the sum as the last term":
            blocks = [blocks[0], sum(blocks)]
    return dict(zip(problem.terms, blocks, strict=True))


def solve_with_intercept(problem, bug):
    X, y, weight, parts = problem.X[:, :-1], problem.y, np.ones(problem.n_rows), [Part.of(problem.terms["w"])]
    if bug == "ignores the intercept":
        return {"w": fista.minimise(X, y, weight, parts, Settings())[0], "b": 0.0}
    if bug == "penalises the intercept":
        (w,) = fista.minimise(problem.X, y, weight, parts, Settings())
        return {"w": w[:-1], "b": w[-1]}
    (w,) = fista.minimise(X - X.mean(axis=0), y - y.mean(), weight, parts, Settings())
    return {"w": w, "b": y.mean() - (0 if bug else X.mean(axis=0) @ w)}


@pytest.mark.parametrize("model", BUGS)
def test_the_solver_passes_without_a_bug(model):
    result = c2s.crosscheck(solve, like=EXAMPLES[model])
    assert result.passed, str(result)
    assert "shapes that the model does not fit" not in result.untested  # every recipe could be built


@given(hierarchical_problems())
def test_the_strategy_and_the_assertion_agree_with_that(problem):
    assert_optimal(problem, solve(problem))


@pytest.mark.parametrize(("model", "bug"), [(model, bug) for model in BUGS for bug in BUGS[model]])
def test_the_default_cases_catch_shrink_and_explain(model, bug):
    solver = partial(solve, bug=bug)
    result = c2s.crosscheck(solver, like=EXAMPLES[model], max_failures=3 if BUGS[model][bug] else 1)
    assert result.failures and not result.passed
    problem, example = result.counterexample, EXAMPLES[model]
    assert type(problem) is type(example) and problem.terms.keys() == example.terms.keys()
    assert problem.n_features <= NEEDS_FEATURES.get(bug, 3), str(result)
    assert max(term.shape[1] for term in problem.terms.values()) <= 4, str(result)
    if BUGS[model][bug]:
        assert result.diagnosis.cause == BUGS[model][bug], str(result)
    if result.smallest.outcome == "suboptimal":
        printed = {}
        exec(result.code, printed)
        assert (
            c2s.check(printed["problem"], solver(printed["problem"]), explain=False).verdict == "suboptimal"
        )
        assert c2s.check(problem, solve(problem)).verdict == "optimal"
