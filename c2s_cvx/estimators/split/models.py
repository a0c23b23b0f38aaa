"""SPLIT as a scikit-learn regressor for many targets, and classifier for many labels, on one multi-view X."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from c2s_cvx._support.validation import Array, choice, require_size
from c2s_cvx.estimators.folds import Split
from c2s_cvx.estimators.split.base import SplitEstimator
from c2s_cvx.estimators.split.tuning import CrossValidation, SplitTraining
from c2s_cvx.losses import sigmoid, softplus

# Of the log loss of a constant. Below it the logistic loss learns from few rows, and squares may do better.
_NEARLY_SEPARABLE = 0.2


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
        frame = self._frame(X, fitting=True)
        y = self._targets(y, frame, "numeric")
        self._fit(frame, y, y.reshape(len(y), -1).astype(np.float64), sample_weight, groups, "squared")
        if y.ndim == 1:
            self.slopes_, self.intercept_ = self.slopes_[0], self.intercept_[0]
        return self

    def predict(self, X: Any) -> Array:
        """The fitted value of each row: a vector or one column per task, as y was."""
        return self._scores(X)


@dataclass(eq=False, repr=False, kw_only=True)
class SplitClassifier(ClassifierMixin, SplitEstimator):
    """SPLIT for several yes/no labels per row, or for one of several classes.

    It takes the parameters of `SplitRegressor`, and `loss`.

    Parameters
    ----------
    loss : {"auto", "logistic", "squared"}, default "auto"
        "squared" has no `predict_proba`. "auto" starts with the logistic loss. If the penalty is left to the
        search and the labels prove nearly separable, it also tries the squared loss, with its scores turned
        into log-odds, and keeps the one of the lower held-out log loss.

    Attributes
    ----------
    classes_ : array
        The classes, or the task numbers for a matrix of labels.
    loss_ : str
        The loss that was fitted.

    Examples
    --------
    >>> X, y = [[0.0, 1.0], [1.0, 0.0], [2.0, 0.0], [3.0, 1.0]], ["low", "low", "high", "high"]
    >>> SplitClassifier([1, 1], penalty=0.01).fit(X, y).predict([[2.5, 0.0]]).tolist()
    ['high']
    """

    loss: str = "auto"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalty and fit.

        Parameters
        ----------
        X : data frame or array
        y : (rows,) or (rows, tasks)
            A matrix holds two labels, such as 0 and 1. A vector of classes becomes one task per class, or
            a single task if there are two. A missing entry leaves that row out of that task alone.
        sample_weight : (rows,), optional
        groups : (rows,), optional
            For the splitter `cv`.

        Returns
        -------
        self
        """
        choice("loss", self.loss, ("auto", "squared", "logistic"))
        frame = self._frame(X, fitting=True)
        y = self._targets(y, frame, None)
        self.multilabel_ = y.ndim == 2 and y.shape[1] > 1
        y = y if self.multilabel_ else column_or_1d(y, warn=True)
        missing = pd.isna(y)
        known = y[~missing]
        if known.dtype == object and not isinstance(known[0], str):
            known = np.array(known.tolist())
        check_classification_targets(known)
        self.labels_ = np.unique(known)
        if len(self.labels_) < 2:
            raise ValueError(f"y holds only one class, {self.labels_[0]}: there is nothing to learn")
        codes = np.zeros(y.shape, np.intp)
        codes[~missing] = np.searchsorted(self.labels_, known)
        if self.multilabel_:
            if len(self.labels_) > 2:
                raise ValueError(
                    f"a matrix y must hold two labels, such as 0 and 1, but has {len(self.labels_)} "
                    f"classes: {self.labels_[:6].tolist()}"
                )
            self.classes_ = np.arange(y.shape[1])
            positive = codes == 1
        else:
            require_size("one task for each class of y", (len(y), len(self.labels_)))
            tasks = np.arange(len(self.labels_))[int(len(self.labels_) == 2) :]
            self.classes_ = self.labels_
            positive = codes[:, None] == tasks
            self.task_labels_ = [str(label) for label in self.labels_[tasks]]
        Y = np.where(missing.reshape(len(y), -1), np.nan, np.where(positive, 1.0, -1.0))
        self._fit(frame, y, Y, sample_weight, groups, "logistic" if self.loss == "auto" else self.loss)
        return self

    def _search(self, training: SplitTraining, splits: list[Split], topics: list[int]) -> CrossValidation:
        search = super()._search(training, splits, topics)
        if self.loss != "auto" or self.penalty is not None:
            return search
        if search.log_loss() > _NEARLY_SEPARABLE * search.constant_log_loss():
            return search
        rival = super()._search(replace(training, loss="squared"), splits, topics)
        rival.calibrate()
        return min(search, rival, key=CrossValidation.log_loss)

    def decision_function(self, X: Any) -> Array:
        """One score per task, positive for yes. Two classes have a single score, for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Any:
        """Labels like those of y."""
        scores = self.decision_function(X)
        is_yes_or_no = self.multilabel_ or scores.ndim == 1
        return self.labels_[(scores > 0).astype(int) if is_yes_or_no else scores.argmax(axis=1)]

    @available_if(lambda self: self.loss != "squared")
    def predict_proba(self, X: Any) -> Array:
        """The probability of each label. For a vector of classes, each row sums to 1."""
        scores = self.decision_function(X)
        if self.multilabel_:
            return sigmoid(scores)
        return softmax(-softplus(-(np.c_[-scores, scores] if scores.ndim == 1 else scores)), axis=1)
