"""SPLIT as a scikit-learn regressor for many targets on one multi-view X."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from c2s_cvx._support.validation import Array
from c2s_cvx.estimators.inputs import read_frame
from c2s_cvx.estimators.split.base import SplitEstimator


class SplitRegressor(RegressorMixin, SplitEstimator):
    """SPLIT with the squared loss. It chooses its own penalty.

    Parameters
    ----------
    view_sizes : sequence of int, optional
        The number of consecutive columns in each view. By default there is one view.
    views : mapping or list, optional
        In place of `view_sizes`: each view's columns, by name. Columns in no view are not used.
    n_topics : int, list of int or "auto", optional
        A list is chosen from, and "auto" tries 1, 2, 4, …. By default one per task, up to 20.
    penalty : float or list of float, optional
        The combined λ1^(1/p)·λ2^(1/q)·η^(1/2). A list is chosen from. By default a grid set by the data.
    p, q : {1, 2}
        p = 1 selects features and 2 keeps them all. By default it is 2 up to 100 features, and 1 beyond.
    fit_intercept : bool, default True
    standardize : bool, default True
        Scale each column and each target, so that their units do not matter.
    cv : int or splitter, default 3
        A number of shuffled folds, or a scikit-learn splitter.
    tol, max_iter
        As for `solve`.
    n_jobs : int, optional
        Folds fitted at once.
    random_state : int, default 0
        The seed of the folds.

    Attributes
    ----------
    slopes_, intercept_ : arrays
        In the data's units, with a slope for each of `feature_labels_`. Where X has no categories, `coef_`
        has the slopes in the order of X's columns.
    penalty_, n_topics_, best_params_, cv_results_
        What the search chose, and what it tried.
    problem_, solution_
        The standardised problem and its certified answer. A model read from a file has neither.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"size": [1.0, 2, 3, 4, 5, 6], "colour": ["red", "blue"] * 3})
    >>> y = pd.DataFrame({"price": [2.0, 4, 6, 8, 10, 12], "rent": [2.0, 3, None, 5, 6, 7]})
    >>> model = SplitRegressor(views={"shape": ["size"], "looks": ["colour"]}, penalty=1e-3).fit(X, y)
    >>> model.predict(X[2:3]).round(1)
    array([[6., 4.]])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalty and fit.

        Parameters
        ----------
        X : data frame or array
            Text columns become indicators within their view.
        y : (rows,) or (rows, tasks)
            A missing entry leaves that row out of that task alone.
        sample_weight : (rows,), optional
        groups : (rows,), optional
            For the splitter `cv`.

        Returns
        -------
        self
        """
        frame = read_frame(self, X, fitting=True)
        y = self._targets(y, frame, "numeric")
        self._fit(frame, y, y.reshape(len(y), -1).astype(np.float64), sample_weight, groups)
        if y.ndim == 1:
            self.slopes_, self.intercept_ = self.slopes_[0], self.intercept_[0]
        return self

    def predict(self, X: Any) -> Array:
        """The fitted value of each row: a vector or one column per task, as y was."""
        return self._scores(X)
