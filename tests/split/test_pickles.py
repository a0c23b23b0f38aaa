"""Version 0.1 stored SPLIT's estimators by pickling. The file was made with it.

Its `cv_results_` was set to None, since a pickled data frame ties a file to one version of pandas.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import c2s_cvx as c2s


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_estimators_pickled_with_the_first_release_load_whole():
    stored = pickle.loads((Path(__file__).parent / "estimators-0.1.pickle").read_bytes())
    regressor, classifier = stored["regressor"], stored["classifier"]
    np.testing.assert_allclose(regressor.predict(stored["X"]), stored["predicted"], rtol=1e-12)
    np.testing.assert_allclose(classifier.predict_proba(stored["X"]), stored["probabilities"], rtol=1e-12)
    for model in (regressor, classifier):
        problem, solution = model.problem_, model.solution_
        assert problem.objective(solution.coefficients) == pytest.approx(solution.objective, rel=1e-12)
        assert c2s.solve(problem, start=solution).objective <= solution.objective * (1 + 1e-9)
        assert len(solution.fitted) == len(problem.rows.y)
        assert list(model.summary().views["features"]) == [2, 3]
        assert "stationary" in repr(solution)
        assert "Split" in repr(model)
