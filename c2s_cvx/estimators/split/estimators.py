"""SPLIT as scikit-learn estimators for many targets on one multi-view X. They tune their own penalty."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d

from c2s_cvx._support.validation import (
    Array,
    choice,
    count,
    float_array,
    number,
    require_length,
    require_size,
)
from c2s_cvx.estimators.folds import Split, dealt_folds, given_folds
from c2s_cvx.estimators.inputs import read_frame
from c2s_cvx.estimators.parallel import run_jobs
from c2s_cvx.estimators.split.training import Settings, Training
from c2s_cvx.losses import sigmoid, softplus
from c2s_cvx.split.fast.solver import FastSolver
from c2s_cvx.split.methods import solve
from c2s_cvx.split.objective import read_view_sizes
from c2s_cvx.split.start import penalty_scale
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Column, Encoding

_MAX_DEFAULT_TOPICS = 20
_MAX_DENSE_FEATURES = 100  # up to here there is little to select, and p = 2 is cheap
_GRID = 0.4 ** np.arange(-1, 30)  # times a penalty near which the model vanishes; the search stops early
_SEARCH_TOL, _SEARCH_SWEEPS = 1e-4, 1_000  # ranking candidates needs no more


def _held_out_loss(
    X: Array, Y: Array, fold: Split, settings: Settings, n_topics: int, penalty: float, units: Array
) -> float:
    """The mean loss on a fold's test rows, with each target multiplied by its entry of `units`."""
    train, test = fold
    training = Training(X[train], Y[train], settings)
    solver = FastSolver(problem := training.at(n_topics, penalty))
    (A, B, H), *_ = solver.solve(problem, None, 0, 0, _SEARCH_TOL, _SEARCH_SWEEPS)
    slopes, intercepts = training.coefficients(problem.penalty.combine(A, B) @ H)
    fitted = X[test] @ slopes.T + intercepts
    return float(problem.loss_function.values(Y[test] * units, fitted * units).mean())


class _SplitEstimator(MultiOutputMixin, BaseEstimator):
    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        view_sizes: Any = None,
        *,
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
        self.view_sizes, self.n_topics, self.penalty, self.p, self.q = view_sizes, n_topics, penalty, p, q
        self.fit_intercept, self.standardize, self.cv = fit_intercept, standardize, cv
        self.tol, self.max_iter, self.n_jobs, self.random_state = tol, max_iter, n_jobs, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "coef_" in state:  # pickled by release 0.1.0, whose columns were all numbers
            names = list(state.get("feature_names_in_", range(state["n_features_in_"])))
            encoding = Encoding([Column(name, Kind.NUMBER) for name in names])
            state = state | {"encoding_": encoding, "columns_in_": names, "slopes_": state["coef_"]}
            del state["coef_"]
        super().__setstate__(state)

    @property
    def coef_(self) -> Array:
        """`slopes_`, provided that it has an entry for each column of X, as scikit-learn assumes."""
        if self.encoding_.names(Kind.CATEGORY):
            raise AttributeError("X has categories, so its weights are in slopes_, named by feature_labels_")
        return self.slopes_

    @property
    def feature_labels_(self) -> list[str]:
        """A name for each feature of `slopes_` and `solution_`."""
        return self.encoding_.labels

    def _targets(self, y: Any, frame: pd.DataFrame, dtype: Any) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        y = check_array(y, accept_sparse="csr", dtype=dtype, ensure_2d=False, input_name="y")
        y = y.toarray() if hasattr(y, "toarray") else y
        require_length("y", y, len(frame))
        return y

    def _fit(self, frame: pd.DataFrame, y: np.ndarray, Y: Array, groups: Any, loss: str) -> None:
        """`y` is the target as given, and `Y` has a column of numbers for each task."""
        number("tol", self.tol)
        count("max_iter", self.max_iter)
        columns = read_view_sizes(
            [frame.shape[1]] if self.view_sizes is None else self.view_sizes, frame.shape[1]
        )
        encoding = Encoding.learn(frame, targets=y)
        encoding.warn_of_left_out()
        X = encoding.design(frame)
        sizes = tuple(np.add.reduceat(encoding.widths, np.cumsum([0, *columns[:-1]])).tolist())
        p = self.p if self.p is not None else 2 if X.shape[1] <= _MAX_DENSE_FEATURES else 1
        flags = bool(self.fit_intercept), bool(self.standardize), isinstance(self, RegressorMixin)
        settings = Settings(sizes, p, self.q, loss, *flags)
        training, topics = Training(X, Y, settings), self._topic_counts(Y.shape[1])
        if self.penalty is None:
            penalties = list((penalty_scale(training.slopes_only) or 1.0) * _GRID)
        else:
            penalties = sorted({number("penalty", each) for each in np.ravel(self.penalty)}, reverse=True)
        if not penalties or not topics:
            raise ValueError("penalty and n_topics must each hold at least one candidate")
        if len(penalties) * len(topics) > 1:
            folds = self._folds(frame, y, groups, training.features.apply(X), training.targets.apply(Y))
            self.cv_results_ = self._search(
                X, Y, folds, settings, topics, penalties, training.targets.factors
            )
            best = self.cv_results_.loc[self.cv_results_["mean_loss"].idxmin()]
            self.n_topics_, self.penalty_ = int(best["n_topics"]), float(best["penalty"])
        else:
            self.cv_results_, self.n_topics_, self.penalty_ = _table([]), topics[0], penalties[0]
        self.problem_ = training.at(self.n_topics_, self.penalty_)
        self.solution_ = solve(self.problem_, tol=self.tol, max_iter=self.max_iter)
        self.encoding_ = encoding
        self.slopes_, self.intercept_ = training.coefficients(self.solution_.Theta)
        self.best_params_ = {"n_topics": self.n_topics_, "penalty": self.penalty_}
        self.n_iter_ = self.solution_.iterations

    def _topic_counts(self, n_tasks: int) -> list[int]:
        most = min(n_tasks, _MAX_DEFAULT_TOPICS)
        if self.n_topics is None:
            return [most]
        if isinstance(self.n_topics, str):
            choice("n_topics, given as text,", self.n_topics, ["auto"])
            return sorted({min(2**power, most) for power in range(most.bit_length() + 1)})
        return sorted({count("n_topics", each) for each in np.ravel(self.n_topics).tolist()})

    def _folds(self, frame: pd.DataFrame, y: np.ndarray, groups: Any, X: Array, Y: Array) -> list[Split]:
        """`X` and `Y` are the standardised forms of `frame` and `y`."""
        if len(X) < 2:
            raise ValueError("choosing the penalty needs at least 2 rows, but X has 1 sample. Give `penalty`")
        if isinstance(self.cv, int | np.integer):
            return dealt_folds(count("cv", self.cv, 2), X, Y, np.zeros(len(X), np.intp), self.random_state)
        if y.ndim == 2 and "Stratified" in type(self.cv).__name__:  # each set of labels is a stratum
            y = np.unique(y, axis=0, return_inverse=True)[1].ravel()
        return given_folds(self.cv, frame, y, groups)

    def _search(
        self,
        X: Array,
        Y: Array,
        folds: list[Split],
        settings: Settings,
        topics: list[int],
        penalties: list[float],
        units: Array,
    ) -> Any:
        """Held-out losses from the top penalty down. On the default grid a curve ends once it turns."""
        rows = []
        curves: dict[int, list[float]] = {n_topics: [] for n_topics in topics}
        for penalty in penalties:
            jobs = [(X, Y, fold, settings, n_topics, penalty, units) for n_topics in curves for fold in folds]
            losses = run_jobs(_held_out_loss, jobs, self.n_jobs, f"Penalty {penalty:.3g}")
            for n_topics, by_fold in zip(list(curves), np.reshape(losses, (len(curves), -1)), strict=True):
                label = f"{n_topics} topic{'s' * (n_topics > 1)}"
                rows.append((label, n_topics, penalty, by_fold.mean(), by_fold.std()))
                curves[n_topics].append(by_fold.mean())
                if self.penalty is None and _has_turned(curves[n_topics]):
                    del curves[n_topics]
            if not curves:
                break
        return _table(sorted(rows, key=lambda row: row[1]))

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.encoding_.design(read_frame(self, X, fitting=False)) @ self.slopes_.T + self.intercept_


def _has_turned(losses: list[float]) -> bool:
    """Whether the last two penalties gained nothing worth having. The flat top of a curve does not count."""
    if len(losses) < 4:
        return False
    earlier, latest = min(losses[:-2]), min(losses[-2:])
    left_the_top = earlier < 0.98 * losses[0] or latest > 1.02 * earlier or len(losses) >= 12
    return left_the_top and latest >= 0.995 * earlier - 1e-9 * losses[0]


def _table(rows: list[Any]) -> Any:
    return pd.DataFrame(rows, columns=["model", "n_topics", "penalty", "mean_loss", "std_loss"])


class SplitRegressor(RegressorMixin, _SplitEstimator):
    """SPLIT with the squared loss, for y of shape (rows,) or (rows, tasks).

    `view_sizes` cuts X's columns into consecutive views; None is one view. `penalty` is the combined
    λ1^(1/p)·λ2^(1/q)·η^(1/2): a number, a list to choose from, or None for a grid set by the data.
    `n_topics` is a number, a list to choose from, "auto" to try 1, 2, 4, …, or None for one per task, up
    to 20. `p` = 1 selects features and 2 keeps them all; None is 2 up to 100 features, and 1 beyond. `cv` is
    a number of shuffled folds or a scikit-learn splitter.

    Each target is standardised, as X's columns are, so that neither's units matter.

    After `fit`: `coef_` and `intercept_` in the data's units; `best_params_`, `penalty_`,
    `n_topics_` and `cv_results_`; and the scaled `problem_` with its certified `solution_`.
    """

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose the penalty and fit. `groups` goes to the splitter `cv`."""
        frame = read_frame(self, X, fitting=True)
        y = self._targets(y, frame, "numeric")
        self._fit(frame, y, float_array("y", y.reshape(y.shape[0], -1), 2), groups, "squared")
        if y.ndim == 1:
            self.slopes_, self.intercept_ = self.slopes_[0], self.intercept_[0]
        return self

    def predict(self, X: Any) -> Array:
        return self._scores(X)


class SplitClassifier(ClassifierMixin, _SplitEstimator):
    """SPLIT for several yes/no labels per row, given as a matrix of 0 and 1 or of −1 and +1.

    A vector of classes becomes one task per class, or a single task if there are two. `loss` is "logistic",
    which gives `predict_proba`, or "squared". All else is as in `SplitRegressor`.
    """

    def __init__(
        self,
        view_sizes: Any = None,
        *,
        loss: str = "logistic",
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
            view_sizes, n_topics=n_topics, penalty=penalty, p=p, q=q, fit_intercept=fit_intercept,
            standardize=standardize, cv=cv, tol=tol, max_iter=max_iter, n_jobs=n_jobs,
            random_state=random_state,
        )  # fmt: skip
        self.loss = loss

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label, tags.target_tags.multi_output = True, False
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose the penalty and fit. `groups` goes to the splitter `cv`."""
        choice("loss", self.loss, ("squared", "logistic"))
        frame = read_frame(self, X, fitting=True)
        y = self._targets(y, frame, None)
        check_classification_targets(y)
        self.multilabel_ = y.ndim == 2 and y.shape[1] > 1
        y = y if self.multilabel_ else column_or_1d(y, warn=True)
        self.labels_ = np.unique(y)
        if len(self.labels_) < 2:
            raise ValueError(f"y holds only one class, {self.labels_[0]}: there is nothing to learn")
        if self.multilabel_:
            if type_of_target(y) != "multilabel-indicator":
                raise ValueError(
                    f"a matrix y must hold two whole numbers, such as 0 and 1, but has {len(self.labels_)} "
                    f"classes: {self.labels_[:6].tolist()}"
                )
            self.classes_, positive = np.arange(y.shape[1]), y == self.labels_[1]
        else:
            require_size("one task for each class of y", (len(y), len(self.labels_)))
            self.classes_ = self.labels_
            positive = y[:, None] == self.classes_[int(len(self.classes_) == 2) :]
        self._fit(frame, y, np.where(positive, 1.0, -1.0), groups, self.loss)
        return self

    def decision_function(self, X: Any) -> Array:
        """One score per task, positive for yes. Two classes have a single score, for the second."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return self.labels_[
            (scores > 0).astype(int) if self.multilabel_ or scores.ndim == 1 else scores.argmax(axis=1)
        ]

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Any) -> Array:
        """The probability of each label. For a vector of classes, each row sums to 1."""
        scores = self.decision_function(X)
        if self.multilabel_:
            return sigmoid(scores)
        logs = -softplus(-(np.c_[-scores, scores] if scores.ndim == 1 else scores))
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True)
