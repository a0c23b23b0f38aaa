"""What the hierarchical regressor, classifier and ranker share."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, column_or_1d

from c2s_cvx._support import validation
from c2s_cvx._support.labels import encode_integers
from c2s_cvx._support.threads import own_threads
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.api import solve
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.estimators.folds import Split, dealt_folds, given_folds
from c2s_cvx.estimators.hierarchical.effects import Effects
from c2s_cvx.estimators.hierarchical.summary import Summary
from c2s_cvx.estimators.hierarchical.tuning import Candidate, Search
from c2s_cvx.estimators.inputs import read_frame
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Encoding
from c2s_cvx.tables.labels import as_ids, look_up, positions
from c2s_cvx.tables.standardisation import Standardisation


class ChosenLambdas(tuple[float, ...]):
    """(λ1, λ2, λ3) that remember their model, so that passing them back as `lambdas` fits that model."""

    model: str
    ridge: float


class HierarchicalEstimator(BaseEstimator):
    """Fits weights θ + p_attribute + u_user. See `HierarchicalRegressor` for parameters and attributes."""

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    attribute: Any
    user: Any
    features: Any
    model: str
    lambdas: Any
    ridge: float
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
        for role in ("attribute", "user", "first", "second"):
            if not isinstance(name := getattr(self, role, None), Hashable):
                raise ValueError(
                    f"{role} must be the name or position of a column of X, not a {type(name).__name__}. "
                    "Add the ids to X as a column"
                )
        ids = [name for name in (self.attribute, self.user) if name is not None]
        return read_frame(self, X, fitting=fitting, ids=ids)

    def _targets(self, y: Any, frame: pd.DataFrame) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        values = column_or_1d(y, warn=True)
        validation.require_length("y", values, len(frame))
        return values

    def _learn_encoding(self, frame: pd.DataFrame, y: Any, targets: np.ndarray) -> None:
        encoding = Encoding.learn(frame, self.features, [self.attribute, self.user], targets)
        encoding.warn_of_left_out(expected=[getattr(y, "name", None)])
        self.encoding_ = encoding.without(encoding.names(Kind.LEFT_OUT))

    def _design(self, frame: pd.DataFrame) -> Array:
        return self.encoding_.design(frame, self.has_intercept_)

    def _fit(
        self,
        table: pd.DataFrame,
        given: Any,
        y: Array,
        sample_weight: Any,
        groups: Any,
        loss: str,
        intercept: bool,
    ) -> Self:
        """`given` is the target as the user passed it, and `y` its numbers."""
        validation.choice("model", self.model, ("auto", "paper", "scaled"))
        validation.choice("scaling", self.scaling, ("standard", None))
        self.__dict__.pop("effects_", None)  # a failed refit must not leave the old weights under new columns
        weight = np.ones(len(y)) if sample_weight is None else validation.row_weights(sample_weight, len(y))
        kept, targets = np.flatnonzero(weight), column_or_1d(given)
        frame, y, weight = table if len(kept) == len(table) else table.take(kept), y[kept], weight[kept]
        self._learn_encoding(frame, given, targets[kept])
        self.has_intercept_ = bool(intercept)
        self.feature_labels_ = self.encoding_.labels + ["(intercept)"] * self.has_intercept_
        design = self._design(frame)
        (attributes, attribute), (users, user) = (
            ([None], np.zeros(len(y), np.intp)) if name is None else as_ids(frame[name])
            for name in (self.attribute, self.user)
        )
        pairs, task = encode_integers(attribute * len(users) + user)
        slopes, scaled = slice(design.shape[1] - self.has_intercept_), self.scaling is not None
        scaling = Standardisation.learn(design[:, slopes], weight, centre=scaled and intercept, scale=scaled)
        design[:, slopes] = scaling.apply(design[:, slopes])
        if self.lambdas is not None:
            folds = []
        elif isinstance(self.cv, int | np.integer):
            folds = dealt_folds(validation.count("cv", self.cv, 2), design, y, task, self.random_state)
        else:
            if groups is None:
                groups = np.full(len(table), task[0])
                groups[kept] = task
            folds = given_folds(self.cv, table, targets, groups)
        offset = float(np.average(y, weights=weight)) if intercept and loss == "squared" else 0.0

        origin = np.arange(len(y)) if isinstance(self.cv, int | np.integer) else kept
        source, y = np.arange(len(y)), y - offset
        if loss == "logistic" and not y.all():  # a tie is a win and a loss, each of half weight
            ties = np.flatnonzero(y == 0)
            source, weight = np.concatenate([source, ties]), weight * np.where(y == 0, 0.5, 1.0)
            design, y = design[source], np.concatenate([np.where(y == 0, 1.0, y), -np.ones(len(ties))])
        row_attributes, row_users = attribute[source], user[source]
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
            splits = [
                (
                    np.flatnonzero(np.isin(origin[source], train)),
                    np.flatnonzero(np.isin(origin[source], test)),
                )
                for train, test in folds
            ]
            problem = self._choose(problem, [split for split in splits if all(map(len, split))])
            self.solution_ = solve(problem, tol=self.tol)
        blocks = [block.T.copy() for block in (self.solution_.theta, self.solution_.P, self.solution_.U)]
        for block in blocks:
            block[..., slopes], shift = scaling.restore(block[..., slopes])
            block[..., -1] += shift
        blocks[0][-1] += offset
        self.effects_ = Effects(attributes, users, np.column_stack(np.divmod(pairs, len(users))), *blocks)
        return self

    def _choose(self, problem: HierarchicalProblem, splits: list[Split]) -> HierarchicalProblem:
        self.__dict__.pop("cv_results_", None)
        model, ridge = self.model, validation.number("ridge", self.ridge, zero=True)
        if model == "auto" and isinstance(self.lambdas, ChosenLambdas):
            model, ridge = self.lambdas.model, self.lambdas.ridge
        if self.lambdas is not None and model != "scaled":
            chosen = Candidate("paper", problem.lambdas)
        else:
            search = Search(problem, self.has_intercept_, splits, self.n_jobs)
            if self.lambdas is None:
                chosen = search.choose(model)
                self.cv_results_ = search.results()
            else:
                search.scaled_candidates()
                chosen = Candidate("scaled", problem.lambdas, ridge)
            problem = search.configure(chosen)
        self.model_, self.lambdas_ = chosen.model, ChosenLambdas(problem.lambdas)
        self.lambdas_.model, self.lambdas_.ridge = chosen.model, chosen.ridges
        self.best_params_ = {"model": chosen.model, "lambdas": problem.lambdas, "ridge": chosen.ridges}
        return problem

    def _codes(self, frame: pd.DataFrame) -> list[Indices]:
        codes = []
        for name, known in ((self.attribute, self.effects_.attributes), (self.user, self.effects_.users)):
            labels, rows = ([None], np.zeros(len(frame), np.intp)) if name is None else as_ids(frame[name])
            codes.append(positions(labels, known)[rows])
        return codes

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        frame = self._frame(X, fitting=False)
        return self.effects_.predict(self._design(frame), *self._codes(frame))

    def count_unseen(self, X: Any) -> dict[Any, int]:
        """For each id or category column of X with values not seen in fitting, the rows that have them."""
        check_is_fitted(self)
        frame, effects = self._frame(X, fitting=False), self.effects_
        known = {self.attribute: effects.attributes, self.user: effects.users}
        known |= {column.name: column.levels for column in self.encoding_.columns}
        counts = {
            name: int((look_up(frame[name], labels) < 0).sum())
            for name, labels in known.items()
            if labels and name in frame
        }
        return {name: rows for name, rows in counts.items() if rows}

    @property
    def coef_(self) -> Array:
        """θ in the data's units, where it has an entry for each column of X, as scikit-learn assumes."""
        if self.encoding_.names(Kind.NUMBER, Kind.TIME) != self.columns_in_:
            raise AttributeError("X has ids, categories or unused columns, so read common_coef_, not coef_")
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
