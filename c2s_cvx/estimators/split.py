"""SPLIT as scikit-learn estimators for many targets on one multi-view X. They tune their own penalty."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.model_selection import KFold, check_cv
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from c2s_cvx._support.validation import Array, choice, count, float_array, number, require_size
from c2s_cvx.estimators.parallel import run_jobs
from c2s_cvx.losses import SMOOTH_LOSSES, sigmoid, softplus
from c2s_cvx.split.fast.solver import FastSolver
from c2s_cvx.split.methods import solve
from c2s_cvx.split.objective import read_view_sizes
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.start import penalty_scale

_MAX_DEFAULT_TOPICS = 20
_MAX_DENSE_FEATURES = 100  # up to here there is little to select, and p = 2 is cheap
_GRID = 0.4 ** np.arange(-1, 30)  # times a penalty near which the model vanishes; the search stops early
_SEARCH_TOL, _SEARCH_SWEEPS = 1e-4, 1_000  # ranking candidates needs no more
_CONSTANT = 30.0  # the logistic intercept's column, in standard deviations: large, so that it costs little


@dataclass(frozen=True)
class _Settings:
    view_sizes: tuple[int, ...]
    p: int
    q: int
    loss: str
    fit_intercept: bool
    standardize: bool


class _Training:
    """Training rows, centred and scaled into a problem, and the way back to the user's units."""

    def __init__(self, X: Array, Y: Array, settings: _Settings) -> None:
        centred, squared = settings.fit_intercept, settings.loss == "squared"
        self.centres = X.mean(axis=0) * centred
        self.offsets = Y.mean(axis=0) * (centred and squared)
        spreads = np.sqrt(np.square(X - self.centres).mean(axis=0))
        varied = spreads > 1e-13 * np.abs(self.centres)
        self.factors = varied / np.where(varied & settings.standardize, spreads, 1.0)
        X, sizes = (X - self.centres) * self.factors, settings.view_sizes
        options: dict[str, Any] = {"p": settings.p, "q": settings.q, "loss": settings.loss}
        self.problem = self.slopes_only = SplitProblem(X, Y - self.offsets, sizes, **options)
        self.constant = 0.0
        if (
            centred and not squared
        ):  # centring cannot remove a logistic intercept, so it gets a view of its own
            self.constant = _CONSTANT * (float(np.sqrt(np.square(X).mean())) or 1.0)
            self.problem = SplitProblem(np.c_[X, np.full(len(X), self.constant)], Y, (*sizes, 1), **options)

    def at(self, n_topics: int, penalty: float) -> SplitProblem:
        return self.problem.with_topics(n_topics).with_combined_penalty(penalty)

    def coefficients(self, Theta: Array) -> tuple[Array, Array]:
        """(tasks, features) slopes and one intercept per task, for unscaled X."""
        Theta = Theta / self.problem.n_views
        slopes = Theta[: len(self.factors)].T * self.factors
        return slopes, self.offsets + self.constant * Theta[-1] - slopes @ self.centres


def _held_out_loss(
    X: Array, Y: Array, train: Any, test: Any, settings: _Settings, n_topics: int, penalty: float
) -> float:
    training = _Training(X[train], Y[train], settings)
    solver = FastSolver(problem := training.at(n_topics, penalty))
    solution = solver.solve(problem, next(solver.starts(problem, None, 0, 0)), _SEARCH_TOL, _SEARCH_SWEEPS)
    slopes, intercepts = training.coefficients(solution.Theta)
    return float(problem.loss_function.values(Y[test], X[test] @ slopes.T + intercepts).mean())


class _SplitEstimator(MultiOutputMixin, BaseEstimator):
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

    def _validated(self, X: Any, *y: Any, **options: Any) -> Any:
        require_size("X", getattr(X, "shape", ()))
        try:
            return validate_data(self, X, *y, accept_sparse="csr", dtype=np.float64, **options)
        except ValueError as error:
            if "could not convert" in str(error) or "Input X contains" in str(error):
                try:
                    float_array("X", X, 2)
                except ValueError as located:
                    raise ValueError(f"{located}. {str(error).splitlines()[0]}") from None
            raise

    def _fit(self, X: Any, Y: Array, loss: str) -> None:
        X = float_array("X", X, 2)
        number("tol", self.tol)
        count("max_iter", self.max_iter)
        sizes = read_view_sizes([X.shape[1]] if self.view_sizes is None else self.view_sizes, X.shape[1])
        p = self.p if self.p is not None else 2 if X.shape[1] <= _MAX_DENSE_FEATURES else 1
        settings = _Settings(sizes, p, self.q, loss, bool(self.fit_intercept), bool(self.standardize))
        self._warn_of_row_numbers(X)
        training, topics = _Training(X, Y, settings), self._topic_counts(Y.shape[1])
        if self.penalty is None:
            penalties = list((penalty_scale(training.slopes_only) or 1.0) * _GRID)
        else:
            penalties = sorted({number("penalty", each) for each in np.ravel(self.penalty)}, reverse=True)
        if not penalties or not topics:
            raise ValueError("penalty and n_topics must each hold at least one candidate")
        if len(penalties) * len(topics) > 1:
            self.cv_results_ = self._search(X, Y, settings, topics, penalties)
            best = self.cv_results_.loc[self.cv_results_["mean_loss"].idxmin()]
            self.n_topics_, self.penalty_ = int(best["n_topics"]), float(best["penalty"])
        else:
            self.cv_results_, self.n_topics_, self.penalty_ = _table([]), topics[0], penalties[0]
        self.problem_ = training.at(self.n_topics_, self.penalty_)
        self.solution_ = solve(self.problem_, tol=self.tol, max_iter=self.max_iter)
        self.coef_, self.intercept_ = training.coefficients(self.solution_.Theta)
        self.n_iter_ = self.solution_.iterations

    def _topic_counts(self, n_tasks: int) -> list[int]:
        most = min(n_tasks, _MAX_DEFAULT_TOPICS)
        if self.n_topics is None:
            return [most]
        if isinstance(self.n_topics, str):
            choice("n_topics, given as text,", self.n_topics, ["auto"])
            return sorted({min(2**power, most) for power in range(most.bit_length() + 1)})
        return sorted({count("n_topics", each) for each in np.ravel(self.n_topics).tolist()})

    def _warn_of_row_numbers(self, X: Array) -> None:
        suspects = np.flatnonzero(np.ptp(X, axis=0) == len(X) - 1) if len(X) >= 30 and X.shape[1] > 1 else ()
        for column in suspects:
            if (np.diff(np.sort(X[:, column])) == 1).all():
                name = (
                    repr(str(self.feature_names_in_[column]))
                    if hasattr(self, "feature_names_in_")
                    else column
                )
                message = (
                    f"column {name} of X looks like a row number. Drop it unless it is meant as a feature"
                )
                warnings.warn(message, UserWarning, stacklevel=4)

    def _search(
        self, X: Array, Y: Array, settings: _Settings, topics: list[int], penalties: list[float]
    ) -> Any:
        """Held-out losses from the top penalty down. On the default grid a curve ends once it turns."""
        if len(X) < 2:
            raise ValueError("choosing the penalty needs at least 2 rows, but X has 1 sample. Give `penalty`")
        if isinstance(self.cv, int | np.integer):
            rng = check_random_state(self.random_state)
            splitter = KFold(min(count("cv", self.cv, 2), len(X)), shuffle=True, random_state=rng)
        else:
            splitter = check_cv(self.cv)
        folds, rows = list(splitter.split(X, Y)), []
        curves: dict[int, list[float]] = {n_topics: [] for n_topics in topics}
        for penalty in penalties:
            jobs = [(X, Y, *fold, settings, n_topics, penalty) for n_topics in curves for fold in folds]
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
        return self._validated(X, reset=False) @ self.coef_.T + self.intercept_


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

    After `fit`: `coef_` and `intercept_` in X's units; `penalty_`, `n_topics_` and `cv_results_`; and the
    scaled `problem_` with its certified `solution_`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._validated(X, y, multi_output=True, y_numeric=True)
        self._fit(X, float_array("y", y.reshape(y.shape[0], -1), 2), "squared")
        if y.ndim == 1:
            self.coef_, self.intercept_ = self.coef_[0], self.intercept_[0]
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

    def fit(self, X: Any, y: Any) -> Self:
        choice("loss", self.loss, SMOOTH_LOSSES)
        X, y = self._validated(X, y, multi_output=True)
        y = y.toarray() if hasattr(y, "toarray") else y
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
        self._fit(X, np.where(positive, 1.0, -1.0), self.loss)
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
