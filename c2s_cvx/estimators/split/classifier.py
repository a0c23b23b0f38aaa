"""SPLIT as a scikit-learn classifier for many labels on one multi-view X."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from c2s_cvx._support.validation import Array, choice, require_size
from c2s_cvx.estimators.folds import Split
from c2s_cvx.estimators.inputs import read_frame
from c2s_cvx.estimators.split.base import SplitEstimator
from c2s_cvx.estimators.split.training import Training
from c2s_cvx.estimators.split.tuning import CrossValidation
from c2s_cvx.losses import LOSSES, Squared, sigmoid, softplus

# Of the log loss of a constant. Below it the logistic loss learns from few rows, and squares may do better.
_NEARLY_SEPARABLE = 0.2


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

    def __init__(
        self,
        view_sizes: Any = None,
        *,
        views: Any = None,
        loss: str = "auto",
        n_topics: Any = None,
        penalty: Any = None,
        p: int | None = None,
        q: int = 2,
        fit_intercept: bool = True,
        standardize: bool = True,
        cv: Any = 3,
        tol: float = 1e-8,
        max_iter: int = 100_000,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            view_sizes, views=views, n_topics=n_topics, penalty=penalty, p=p, q=q,
            fit_intercept=fit_intercept, standardize=standardize, cv=cv, tol=tol, max_iter=max_iter,
            n_jobs=n_jobs, random_state=random_state,
        )  # fmt: skip
        self.loss = loss

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label, tags.target_tags.multi_output = True, False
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
        frame = read_frame(self, X, fitting=True)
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
            self.classes_, positive = np.arange(y.shape[1]), codes == 1
        else:
            require_size("one task for each class of y", (len(y), len(self.labels_)))
            tasks = np.arange(len(self.labels_))[int(len(self.labels_) == 2) :]
            self.classes_, positive = self.labels_, codes[:, None] == tasks
            self.task_labels_ = [str(label) for label in self.labels_[tasks]]
        Y = np.where(missing.reshape(len(y), -1), np.nan, np.where(positive, 1.0, -1.0))
        self._fit(frame, y, Y, sample_weight, groups)
        return self

    def _first_loss(self) -> str:
        return "logistic" if self.loss == "auto" else self.loss

    def _search(self, training: Training, splits: list[Split], topics: list[int]) -> CrossValidation:
        search = super()._search(training, splits, topics)
        if self.loss != "auto" or self.penalty is not None:
            return search
        if search.log_loss() > _NEARLY_SEPARABLE * search.constant_log_loss():
            return search
        rival = super()._search(
            Training(training.data, replace(training.settings, loss="squared")), splits, topics
        )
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

    @available_if(lambda self: not isinstance(LOSSES.get(self.loss), Squared))
    def predict_proba(self, X: Any) -> Array:
        """The probability of each label. For a vector of classes, each row sums to 1."""
        scores = self.decision_function(X)
        if self.multilabel_:
            return sigmoid(scores)
        logs = -softplus(-(np.c_[-scores, scores] if scores.ndim == 1 else scores))
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)
