"""The hierarchical ranker: relative attributes, from comparisons of pairs."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from c2s_cvx._support.validation import Array, row_weights
from c2s_cvx.estimators.hierarchical.outcomes import read_outcomes, renumbered_classes
from c2s_cvx.estimators.hierarchical.pointwise import Probabilities
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Encoding
from c2s_cvx.tables.frames import place, require_columns, to_pandas
from c2s_cvx.tables.labels import as_categories, look_up, positions


class HierarchicalRanker(Probabilities):
    """Scores for items, per attribute and user, from pairs labelled +1 (the first has more), −1 or 0 (a tie).

    `first` and `second` name the columns of X that hold a pair's items, and `items` is a data frame of
    their features, indexed by item. Without `items`, the other columns of X are the differences, first
    minus second. There is no intercept, so swapping a pair's items flips its score. Under the "logistic"
    loss a tie is a win and a loss of half weight each. The rest is as in `HierarchicalRegressor`.
    """

    def __init__(
        self,
        attribute: Any = None,
        user: Any = None,
        *,
        first: Any = None,
        second: Any = None,
        items: Any = None,
        loss: str = "logistic",
        features: Any = None,
        model: str = "auto",
        lambdas: Any = None,
        ridge: float = 1.0,
        scaling: str | None = "standard",
        cv: Any = 5,
        tol: float = 1e-8,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.attribute, self.user, self.first, self.second, self.items = attribute, user, first, second, items
        self.loss, self.features, self.model, self.lambdas, self.scaling = (
            loss,
            features,
            model,
            lambdas,
            scaling,
        )
        self.ridge, self.cv, self.tol, self.n_jobs, self.random_state = ridge, cv, tol, n_jobs, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalties, and fit to a certified optimum."""
        frame = self._frame(X, fitting=True)
        labels = self._targets(y, frame)
        if (count := renumbered_classes()) in (2, 3):
            self.classes_, outcomes = np.arange(count), np.linspace(-1.0, 1.0, count)[labels]
        else:
            outcomes = read_outcomes(labels)
            self.classes_ = np.array([-1, 1] if outcomes.all() else [-1, 0, 1])
        return self._fit(frame, y, outcomes, sample_weight, groups, self.loss, intercept=False)

    def _learn_encoding(self, frame: pd.DataFrame, y: Any, targets: np.ndarray) -> None:
        if self.items is None:
            reserved = [self.attribute, self.user, self.first, self.second]
            encoding = Encoding.learn(frame, self.features, reserved, targets)
            for name in encoding.names(Kind.CATEGORY):
                raise ValueError(
                    f"column {name!r} holds text, which cannot be a difference of features. For items "
                    "with text features, pass first, second and items"
                )
        elif self.first is None or self.second is None:
            raise ValueError("with items, first and second must name the columns that hold a pair's items")
        else:
            encoding = Encoding.learn(to_pandas(self.items), self.features)
        encoding.warn_of_left_out(expected=[getattr(y, "name", None)])
        self.encoding_ = encoding.without(encoding.names(Kind.LEFT_OUT))

    def _design(self, frame: pd.DataFrame) -> Array:
        if self.items is None:
            return super()._design(frame)
        items = to_pandas(self.items)
        require_columns(frame, [self.first, self.second])
        known, position = as_categories(items.index.to_series(name="the index of items"))
        if len(known) < len(items):
            raise ValueError(f"items has more than one row for {items.index[items.index.duplicated()][0]!r}")
        design, sides = super()._design(items)[np.argsort(position)], []
        for name in (self.first, self.second):
            sides.append(look_up(frame[name], known))
            if sides[-1].min() < 0:
                row = sides[-1].argmin()
                raise ValueError(
                    f"{place(frame[name], row)} has the item {frame[name].iloc[row]!r}, which items lacks"
                )
        return design[sides[0]] - design[sides[1]]

    def predict(self, X: Any) -> np.ndarray:
        """+1 where the first item scores higher, −1 where the second does, and 0 for equal scores."""
        return np.sign(self._scores(X)).astype(np.intp)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of pairs put in the right order, among those that are not ties."""
        predicted = self.predict(X)
        outcomes = read_outcomes(self._targets(y, predicted), ties_expected=len(self.classes_) == 3)
        weight = np.abs(outcomes) * (
            1.0 if sample_weight is None else row_weights(sample_weight, len(outcomes))
        )
        return float(np.average(predicted == outcomes, weights=weight)) if weight.any() else np.nan

    def score_items(self, items: Any = None, *, attribute: Any = None, user: Any = None) -> pd.Series:
        """A score per item, by default of `self.items`: in common, for an attribute, or for its user."""
        check_is_fitted(self)
        if items is None and self.items is None:
            raise ValueError("pass the items' features: this ranker was fitted on differences alone")
        table = to_pandas(self.items if items is None else items)
        ids = [
            np.zeros(1, np.intp)
            if name is None
            else np.array([-1])
            if label is None
            else positions([label], known)
            for name, label, known in (
                (self.attribute, attribute, self.effects_.attributes),
                (self.user, user, self.effects_.users),
            )
        ]
        return pd.Series(
            super()._design(table) @ self.effects_.weights(*ids)[0][0], table.index, name="score"
        )
