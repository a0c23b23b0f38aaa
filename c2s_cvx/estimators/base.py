"""What the hierarchical regressor, classifier and ranker share."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from c2s_cvx._support import validation
from c2s_cvx._support.labels import encode_integers
from c2s_cvx._support.threads import own_threads
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.convex.methods import solve
from c2s_cvx.estimators import columns
from c2s_cvx.estimators.effects import Effects, Scaling
from c2s_cvx.estimators.encoding import Encoding, require_columns
from c2s_cvx.estimators.folds import WithinTaskKFold, assign_folds
from c2s_cvx.estimators.summary import Summary
from c2s_cvx.estimators.tuning import Candidate, Search, Split


class HierarchicalEstimator(BaseEstimator):
    """Fits weights θ + p_attribute + u_user. See `HierarchicalRegressor` for parameters and attributes."""

    attribute: Any
    user: Any
    features: Any
    model: str
    lambdas: Any
    scaling: str | None
    cv: Any
    tol: float
    n_jobs: int | None
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "effects_")

    def _frame(self, X: Any, fitting: bool) -> pd.DataFrame:
        """X as a data frame. Frames are matched by column name, and arrays by position."""
        ids = [name for name in (self.attribute, self.user) if name is not None]
        if not isinstance(X, pd.DataFrame) and hasattr(X, "columns"):
            X = pd.DataFrame({name: np.asarray(X[name]) for name in X.columns})
        if not isinstance(X, pd.DataFrame):
            if named := [name for name in ids if isinstance(name, str)]:
                raise ValueError(
                    f"X has no column {named[0]!r}: it is an array, not a data frame. If an earlier "
                    "pipeline step made it, pass the id columns through and call "
                    "set_output(transform='pandas')"
                )
            validation.require_size("X", getattr(X, "shape", ()))
            text = ids and isinstance(X, list)  # NumPy would turn every cell of such rows into text
            kind = object if text else None if ids else "numeric"
            array = check_array(X, accept_sparse="csr", dtype=kind, ensure_all_finite=not ids, input_name="X")
            X = array.toarray() if hasattr(array, "toarray") else array
            if not fitting:
                validate_data(self, X, reset=False, skip_check_array=True)
        if fitting:
            validate_data(self, X, skip_check_array=True)
        frame = (
            X
            if isinstance(X, pd.DataFrame)
            else pd.DataFrame(X, columns=getattr(self, "feature_names_in_", None), copy=False).infer_objects()
        )
        require_columns(frame, ids)
        if not len(frame):
            raise ValueError("X has no rows")
        return frame

    def _targets(self, y: Any, frame: pd.DataFrame) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        values = column_or_1d(y, warn=True)
        validation.require_length("y", values, len(frame))
        return values

    def _learn_encoding(self, frame: pd.DataFrame, reserved: list[Any], y: Any) -> None:
        # The columns of an array have no names to go by, and are all meant.
        unnamed = self.features is None and isinstance(frame.columns, pd.RangeIndex)
        features = [name for name in frame.columns if name not in reserved] if unnamed else self.features
        self.__dict__.pop("effects_", None)  # a failed refit must not leave the old weights under new columns
        # A frame passed whole, with y taken from it, must not be used to predict its own column.
        name = getattr(y, "name", None)
        if features is None and name in frame.columns and frame[name].equals(y):
            reserved = [*reserved, name]
        self.encoding_, skipped = Encoding.learn(frame, features, reserved)
        if skipped:
            warnings.warn(
                f"left out as row numbers or ids: {skipped}. Name a column in `features` to use it",
                stacklevel=3,
            )

    def _design(self, frame: pd.DataFrame) -> Array:
        return self.encoding_.design(frame, self.has_intercept_)

    def _fit(self, frame: pd.DataFrame, y: Array, sample_weight: Any, loss: str, intercept: bool) -> Self:
        validation.choice("model", self.model, ("auto", "paper", "scaled"))
        validation.choice("scaling", self.scaling, ("standard", "task", None))
        self.has_intercept_ = bool(intercept)
        self.feature_labels_ = self.encoding_.labels + ["(intercept)"] * self.has_intercept_
        design = self._design(frame)
        weight = np.ones(len(y)) if sample_weight is None else validation.row_weights(sample_weight, len(y))
        (attributes, attribute), (users, user) = (
            ([None], np.zeros(len(y), np.intp)) if name is None else columns.as_labels(frame[name], ids=True)
            for name in (self.attribute, self.user)
        )
        pairs, task = encode_integers(attribute * len(users) + user)
        scaling = Scaling(design, task, weight, self.scaling, self.has_intercept_)
        offset = float(np.average(y, weights=weight)) if intercept and loss == "squared" else 0.0

        source, y = np.arange(len(y)), y - offset
        if loss == "logistic" and not y.all():  # a tie is a win and a loss, each of half weight
            ties = np.flatnonzero(y == 0)
            source, weight = np.concatenate([source, ties]), weight * np.where(y == 0, 0.5, 1.0)
            design, y = design[source], np.concatenate([np.where(y == 0, 1.0, y), -np.ones(len(ties))])
        row_attributes, row_users = (
            codes[source] if name is None else np.fromiter(labels, object)[codes[source]]
            for name, labels, codes in ((self.attribute, attributes, attribute), (self.user, users, user))
        )
        lambdas = (1.0, 1.0, 1.0) if self.lambdas is None else self.lambdas
        options: dict[str, Any] = {
            "loss": loss,
            "sample_weight": None if (weight == 1).all() else weight[source],
        }
        problem = HierarchicalProblem(design, y, row_attributes, row_users, lambdas, **options)
        del design  # the problem has its own copy
        absent = (False, self.attribute is None, self.user is None)
        problem = problem.replace(lambdas=np.where(absent, np.inf, problem.lambdas))

        with own_threads():
            problem = self._choose(
                problem, [] if self.lambdas is not None else self._splits(frame, task, weight, source)
            )
            self.solution_ = solve(problem, tol=self.tol)
        self.lambdas_ = problem.lambdas
        self.effects_ = Effects(
            attributes,
            users,
            np.column_stack(np.divmod(pairs, len(users))),
            *scaling.restore(self.solution_, offset),
        )
        return self

    def _choose(self, problem: HierarchicalProblem, splits: list[Split]) -> HierarchicalProblem:
        self.__dict__.pop("cv_results_", None)
        if self.lambdas is not None and self.model != "scaled":
            self.model_ = "paper"
            return problem
        search = Search(problem, self.has_intercept_, splits, self.n_jobs)
        if self.lambdas is None:
            chosen = search.choose(self.model)
            self.cv_results_ = search.results()
        else:
            chosen = Candidate("scaled", problem.lambdas, search.scaled_candidates()[0].ridges)
        self.model_ = chosen.model
        return search.configure(chosen)

    def _splits(self, frame: pd.DataFrame, task: Indices, weight: Array, source: Indices) -> list[Split]:
        """Folds over the problem's rows, each of which comes from row `source` of the frame."""
        if isinstance(self.cv, int | np.integer):
            fold = assign_folds(task, validation.count("cv", self.cv, 2), self.random_state)
            masks = [(fold != index, fold == index) for index in range(min(self.cv, len(task)))]
        else:
            rows, splitter = np.arange(len(task)), check_cv(self.cv)
            by_task = isinstance(splitter, WithinTaskKFold) or "Group" in type(splitter).__name__
            masks = [
                (np.isin(rows, rows[train]), np.isin(rows, rows[test]))
                for train, test in splitter.split(frame, None, task if by_task else None)
            ]
        return [
            (np.flatnonzero(train[source]), np.flatnonzero(test[source]))
            for train, test in masks
            if weight[train].any() and weight[test].any()
        ]

    def _codes(self, frame: pd.DataFrame) -> list[Indices]:
        return [
            np.zeros(len(frame), np.intp) if name is None else columns.look_up(frame[name], known, ids=True)
            for name, known in ((self.attribute, self.effects_.attributes), (self.user, self.effects_.users))
        ]

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        frame = self._frame(X, fitting=False)
        return self.effects_.predict(self._design(frame), *self._codes(frame))

    def count_unseen(self, X: Any) -> dict[Any, int]:
        """For each id or category column of X with values not seen in fitting, the rows that have them."""
        check_is_fitted(self)
        frame, effects = self._frame(X, fitting=False), self.effects_
        known = {self.attribute: effects.attributes, self.user: effects.users}
        known |= dict(zip(self.encoding_.names, self.encoding_.levels, strict=True))
        counts = {
            name: int((columns.look_up(frame[name], labels) < 0).sum())
            for name, labels in known.items()
            if labels and name in frame
        }
        return {name: rows for name, rows in counts.items() if rows}

    @property
    def coef_(self) -> Array:
        """θ in the data's units, without the intercept."""
        return self.effects_.common[: len(self.feature_labels_) - self.has_intercept_]

    @property
    def intercept_(self) -> float:
        """The common intercept."""
        return float(self.effects_.common[-1]) if self.has_intercept_ else 0.0

    @property
    def common_coef_(self) -> pd.Series:
        """θ in the data's units, labelled by feature."""
        return pd.Series(self.effects_.common, pd.Index(self.feature_labels_, name="feature"))

    @property
    def attribute_coef_(self) -> pd.DataFrame:
        """P in the data's units, a row per attribute."""
        index = pd.Index(self.effects_.attributes, name="attribute", tupleize_cols=False)
        return pd.DataFrame(self.effects_.attribute, index, self.feature_labels_)

    @property
    def user_coef_(self) -> pd.DataFrame:
        """U in the data's units, a row per (attribute, user)."""
        effects = self.effects_
        levels = [
            np.fromiter(labels, object)[codes]
            for labels, codes in zip((effects.attributes, effects.users), effects.tasks.T, strict=True)
        ]
        return pd.DataFrame(
            effects.user, pd.MultiIndex.from_arrays(levels, names=["attribute", "user"]), self.feature_labels_
        )

    def summary(self) -> Summary:
        """Which features are shared, and which users deviate most."""
        check_is_fitted(self)
        if not hasattr(self, "solution_"):
            raise ValueError("a summary needs the training rows, which a model file does not hold")
        solution, problem, effects = self.solution_, self.solution_.problem, self.effects_
        features = self.common_coef_.to_frame("common")
        features["attribute_spread"] = np.sqrt(np.square(effects.attribute).mean(axis=0))
        features["user_spread"] = np.sqrt(np.square(effects.user).mean(axis=0))
        features["shared"] = (solution.theta != 0) & ~solution.P.any(axis=1)
        rows, own = (
            np.bincount(problem.task_index),
            problem.fitted(0 * solution.theta, 0 * solution.P, solution.U),
        )
        users = pd.DataFrame(
            {"rows": rows, "deviation": np.sqrt(np.bincount(problem.task_index, own**2) / rows)},
            self.user_coef_.index,
        )
        users["mostly_in"] = np.where(
            solution.U.any(axis=0), np.array(self.feature_labels_)[np.abs(solution.U).argmax(axis=0)], ""
        )
        heading = (
            f"The {self.model_} model with lambdas ({', '.join(f'{value:.4g}' for value in self.lambdas_)}): "
            f"{solution.status}, relative gap {solution.relative_gap:.1e}"
        )
        return Summary(heading, features, users.sort_values("deviation", ascending=False, kind="stable"))
