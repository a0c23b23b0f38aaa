"""What SPLIT's regressor and classifier share: reading the data, choosing the penalty, and fitting."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, is_regressor
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from c2s_cvx._support.validation import Array, choice, count, float_array, number, require_length
from c2s_cvx.estimators.folds import Split, dealt_folds, given_folds
from c2s_cvx.estimators.inputs import TableEstimator, read_frame, read_weights
from c2s_cvx.estimators.split.summary import SplitSummary, summarise
from c2s_cvx.estimators.split.tuning import (
    CrossValidation,
    SplitTraining,
    WeightedRows,
    results_table,
)
from c2s_cvx.split.methods import solve
from c2s_cvx.split.rows import read_view_sizes
from c2s_cvx.split.start import penalty_scale
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Column, Encoding
from c2s_cvx.tables.frames import is_frame, require_columns, to_pandas

_MAX_DEFAULT_TOPICS = 20  # a sweep costs their square, and the penalty seldom leaves more in use
_MAX_DENSE_FEATURES = 100  # up to here there is little to select, and p = 2 is cheap


@dataclass(eq=False, repr=False)
class SplitEstimator(MultiOutputMixin, TableEstimator):
    """The base of `SplitRegressor`, which documents the parameters, and `SplitClassifier`."""

    view_sizes: Any = None
    _: KW_ONLY
    views: Any = None
    n_topics: Any = None
    penalty: Any = None
    p: int | None = None
    q: int = 2
    fit_intercept: bool = True
    standardize: bool = True
    cv: Any = 3
    tol: float = 1e-8
    max_iter: int = 100_000
    n_jobs: int | None = None
    random_state: Any = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state if "views" in state else _upgraded(state))

    @property
    def coef_(self) -> Array:
        """A slope for each column of X, as scikit-learn assumes. It is 0 for a column in no view."""
        if self.encoding_.names(Kind.CATEGORY):
            raise AttributeError("X has categories, so its weights are in slopes_, named by feature_labels_")
        places = {name: place for place, name in enumerate(self.columns_in_)}
        slopes = np.zeros((*self.slopes_.shape[:-1], len(places)))
        slopes[..., [places[name] for name in self.encoding_.names()]] = self.slopes_
        return slopes

    @property
    def feature_labels_(self) -> list[str]:
        """A name for each feature of `slopes_` and `solution_`."""
        return self.encoding_.labels

    @property
    def best_params_(self) -> dict[str, Any]:
        """The number of topics and the penalty of the fitted model."""
        return {"n_topics": self.n_topics_, "penalty": self.penalty_}

    def summary(self) -> SplitSummary:
        """Which topic uses which view, and which task which topic.

        Returns
        -------
        SplitSummary
            It prints well, and holds the data frames `views`, `tasks` and `topics`.

        Examples
        --------
        >>> from c2s_cvx import SplitRegressor
        >>> X = [[0.0, 1.0], [1.0, 0.0], [2.0, 0.0], [3.0, 1.0]]
        >>> SplitRegressor([1, 1], penalty=0.1).fit(X, [0, 2, 4, 6]).summary().views["in use"].tolist()
        [1, 0]
        """
        check_is_fitted(self)
        heading = f"SPLIT: {self.loss_} loss, penalty {self.penalty_:.3g}, n_topics {self.n_topics_}"
        return summarise(heading, *self.factors_, self.view_sizes_, self.feature_labels_, self.task_labels_)

    def _frame(self, X: Any, fitting: bool) -> pd.DataFrame:
        if isinstance(X, list | tuple) and X and np.ndim(X[0]) > 1:
            raise ValueError(
                "X must be one table, not a list of designs. To give each task its own rows, stack the "
                "designs and leave each row's other targets missing (NaN): see 'Each task with its own rows' "
                "in the manual's page on SPLIT"
            )
        return read_frame(self, X, fitting=fitting)

    def _targets(self, y: Any, frame: pd.DataFrame, dtype: Any) -> np.ndarray:
        """y as an array, which may have missing entries. Its column names become `task_labels_`."""
        self._require_target(y)
        names = [] if getattr(y, "name", None) is None else [y.name]
        if is_frame(y):
            y = to_pandas(y)
            names = list(y.columns)
        if isinstance(y, pd.DataFrame | pd.Series) and y.isna().to_numpy().any():
            y = y.astype(object).where(y.notna(), np.nan).to_numpy()
        y = check_array(y, "csr", dtype=dtype, ensure_2d=False, ensure_all_finite=False, input_name="y")
        y = y.toarray() if hasattr(y, "toarray") else y
        require_length("y", y, len(frame))
        if y.dtype.kind == "f":  # it names any infinite entry
            float_array("y", np.where(np.isnan(y), 0.0, y), y.ndim)
        if pd.isna(y).all():
            raise ValueError("y has no target that is not missing (NaN)")
        self.task_labels_ = [str(name) for name in names] or [f"y{task}" for task in range(y[:1].size)]
        return y

    def _fit(
        self, frame: pd.DataFrame, y: np.ndarray, Y: Array, sample_weight: Any, groups: Any, loss: str
    ) -> None:
        """`y` is the target as given. `Y` has a column of numbers per task, and NaN where y is missing."""
        number("tol", self.tol)
        count("max_iter", self.max_iter)
        weights = read_weights(sample_weight, Y)[:, None] * ~np.isnan(Y)
        for task in np.flatnonzero(~weights.any(axis=0)):
            raise ValueError(f"y: task {self.task_labels_[task]!r} has no target on a row of positive weight")
        counted: Any = weights.any(axis=1)
        rows = frame if counted.all() else frame[counted]

        views = _read_views(frame, self.views, self.view_sizes)
        named = None if self.views is None else [column for view in views.values() for column in view]
        encoding = Encoding.learn(rows, named, targets=y[counted])
        encoding.warn_of_left_out()
        widths = dict(zip(encoding.names(), encoding.widths, strict=True))
        view_sizes = {name: sum(widths[column] for column in view) for name, view in views.items()}
        data = WeightedRows(encoding.design(rows), np.nan_to_num(Y[counted], nan=1.0), weights[counted])
        p = self.p if self.p is not None else 2 if data.X.shape[1] <= _MAX_DENSE_FEATURES else 1
        training = SplitTraining(
            data,
            tuple(view_sizes.values()),
            p,
            self.q,
            loss=loss,
            fit_intercept=bool(self.fit_intercept),
            standardize=bool(self.standardize),
            real_targets=is_regressor(self),
        )

        topics = self._topic_counts(Y.shape[1])
        search = None
        if self.penalty is None or len(topics) * len(self._penalties()) > 1:
            search = self._search(training, self._folds(training, frame, y, groups, counted), topics)
            training = search.training
        self.n_topics_, self.penalty_ = search.best()[:2] if search else (topics[0], self._penalties()[0])
        self.cv_results_ = results_table(search.trials if search else [])
        self.problem_ = training.at(self.n_topics_, self.penalty_)
        # Another local minimum would predict no better, so one start is enough.
        self.solution_ = solve(self.problem_, tol=self.tol, max_iter=self.max_iter, restarts=0)
        self.encoding_ = encoding
        self.view_sizes_ = view_sizes
        self.loss_ = training.loss
        self.slopes_, self.intercept_ = training.coefficients(self.solution_.Theta)
        self.factors_ = self.solution_.W[: data.X.shape[1]], self.solution_.H / self.problem_.n_views
        self.n_iter_ = self.solution_.iterations
        if search and search.calibration is not None:
            factors, shifts = search.calibration
            self.slopes_ = factors[:, None] * self.slopes_
            self.intercept_ = factors * self.intercept_ + shifts

    def _penalties(self) -> list[float]:
        return _candidates("penalty", self.penalty, number)[::-1]

    def _topic_counts(self, n_tasks: int) -> list[int]:
        most = min(n_tasks, _MAX_DEFAULT_TOPICS)
        if isinstance(self.n_topics, str):
            choice("n_topics, given as text,", self.n_topics, ["auto"])
            return sorted({min(2**power, most) for power in range(most.bit_length() + 1)})
        return _candidates("n_topics", most if self.n_topics is None else self.n_topics, count)

    def _folds(
        self, training: SplitTraining, frame: pd.DataFrame, y: np.ndarray, groups: Any, counted: np.ndarray
    ) -> list[Split]:
        """Row numbers within `training`, which has the `counted` rows of `frame`."""
        X, Y, weights = training.data
        if len(X) < 2:
            raise ValueError("choosing the penalty needs at least 2 rows, but X has 1 sample. Give `penalty`")
        if isinstance(self.cv, int | np.integer):
            X, Y = training.features.apply(X), training.targets.apply(Y) * (weights > 0)
            return dealt_folds(count("cv", self.cv, 2), X, Y, np.zeros(len(X), np.intp), self.random_state)
        if "Stratified" in type(self.cv).__name__:  # each set of labels is a stratum
            y = np.unique(y.reshape(len(y), -1).astype(str), axis=0, return_inverse=True)[1].ravel()
        folds = [fold for fold in given_folds(self.cv, frame, y, groups, counted) if all(map(len, fold))]
        if not folds:
            raise ValueError("cv gave no fold with rows of positive weight on both sides")
        return folds

    def _search(self, training: SplitTraining, splits: list[Split], topics: list[int]) -> CrossValidation:
        search = CrossValidation(training, splits, self.n_jobs)
        if self.penalty is None:
            scale = penalty_scale(training.slopes_only) or 1.0
            for n_topics in topics:
                search.walk(n_topics, scale)
        else:
            for n_topics, penalty in product(topics, self._penalties()):
                search.run(n_topics, penalty)
        return search

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.encoding_.design(self._frame(X, fitting=False)) @ self.slopes_.T + self.intercept_


def _candidates(name: str, given: Any, checked: Any) -> list[Any]:
    if not np.size(given):
        raise ValueError(f"{name} must hold at least one candidate")
    return sorted({checked(name, each) for each in np.ravel(given).tolist()})


def _read_views(frame: pd.DataFrame, views: Any, view_sizes: Any) -> dict[str, list[Any]]:
    """Each view's name and columns, from the estimators' `views` or `view_sizes`."""
    if views is None:
        sizes = read_view_sizes([frame.shape[1]] if view_sizes is None else view_sizes, frame.shape[1])
        columns = iter(frame.columns)
        return {f"view {index}": [next(columns) for _ in range(size)] for index, size in enumerate(sizes)}
    if view_sizes is not None:
        raise ValueError("give views or view_sizes, not both")
    if isinstance(views, Sequence) and not isinstance(views, str):
        views = {f"view {index}": columns for index, columns in enumerate(views)}
    if not isinstance(views, Mapping) or not views:
        raise ValueError(
            f"views must map names to lists of columns, or be a list of such lists, not {views!r}"
        )
    found: dict[str, list[Any]] = {}
    owners: dict[Any, Any] = {}
    for name, given in views.items():
        found[str(name)] = members = list(given) if pd.api.types.is_list_like(given) else [given]
        if not members:
            raise ValueError(f"views: {name!r} has no columns")
        try:
            require_columns(frame, members)
        except ValueError as error:
            raise ValueError(f"views: {name!r}: {error}") from None
        for column in members:
            if column in owners:
                raise ValueError(f"views: column {column!r} is in {owners[column]!r} and again in {name!r}")
            owners[column] = name
    return found


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Today's state for that of an estimator that release 0.1.0 pickled, whose columns were all numbers."""
    state = state | {"views": None}
    if "coef_" not in state:
        return state
    problem = state["problem_"]
    solution = replace(state["solution_"], problem=problem)
    names = list(state.get("feature_names_in_", range(state["n_features_in_"])))
    sizes = problem.view_sizes[: None if problem.n_features == len(names) else -1]  # less the intercept's
    slopes = state.pop("coef_")
    return state | {
        "slopes_": slopes,
        "solution_": solution,
        "encoding_": Encoding([Column(name, Kind.NUMBER) for name in names]),
        "columns_in_": names,
        "view_sizes_": {f"view {index}": size for index, size in enumerate(sizes)},
        "task_labels_": [f"y{task}" for task in range(problem.n_tasks)],
        "factors_": (solution.W[: len(names)], solution.H / problem.n_views),
        "loss_": problem.loss,
    }
