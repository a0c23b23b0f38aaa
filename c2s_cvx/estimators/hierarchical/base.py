"""What the hierarchical regressor, classifier and ranker share."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_hashable
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted, column_or_1d

from c2s_cvx._support import validation
from c2s_cvx._support.cluster import is_dask
from c2s_cvx._support.threads import own_threads
from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex.paper.problem import three_numbers
from c2s_cvx.estimators.folds import Split, given_folds
from c2s_cvx.estimators.hierarchical import partitioned
from c2s_cvx.estimators.hierarchical.groups import ATTRIBUTE, COMMON, SHARED, TASK, IdReader, present
from c2s_cvx.estimators.hierarchical.intervals import Noise, Posterior
from c2s_cvx.estimators.hierarchical.models import Candidate, Models, term_columns
from c2s_cvx.estimators.hierarchical.summary import Summary, summarise
from c2s_cvx.estimators.hierarchical.tuning import Search
from c2s_cvx.estimators.inputs import TableEstimator, read_frame, read_weights
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import MANY_LEVELS, Encoding
from c2s_cvx.tables.frames import SparseTable
from c2s_cvx.tables.labels import look_up


class ChosenLambdas(tuple[float, ...]):
    """(λ1, λ2, λ3) that remember their model, so that passing them back as `lambdas` fits that model."""

    candidate: Candidate


@dataclass(eq=False, repr=False)
class HierarchicalEstimator(TableEstimator, ABC):
    """Fits common weights plus effects for each grouping. See `HierarchicalRegressor`."""

    _losses: ClassVar[tuple[str, ...]] = "logistic", "squared"

    attribute: Any = None
    user: Any = None
    _: KW_ONLY
    group_by: Any = None
    loss: str = "squared"
    features: Any = None
    model: str = "auto"
    lambdas: Any = None
    ridges: Any = (1.0, 1.0, 1.0)
    fit_intercept: bool = True
    scaling: str | None = "standard"
    cv: Any = 5
    tol: float = 1e-8
    n_jobs: int | None = None
    random_state: Any = 0

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "effects_")

    def _groupings(self) -> list[tuple[Any, ...]]:
        """`group_by`, with each grouping as a tuple of columns."""
        groupings = [] if self.group_by is None else list(map(_as_tuple, _as_tuple(self.group_by)))
        if not all(groupings) or not all(map(is_hashable, groupings)):
            raise ValueError(
                f"group_by must be a list of columns of X, or of tuples of them, not {self.group_by!r}"
            )
        return groupings

    def _columns_of(self, *roles: str) -> list[Any]:
        """The columns of X that these parameters name."""
        names: list[Any] = []
        for role in roles:
            name = getattr(self, role, None)
            if not is_hashable(name):
                raise ValueError(
                    f"{role} must be the name or position of a column of X, not a {type(name).__name__}. "
                    "Add its values to X as a column"
                )
            names += present(name)
        return names

    def id_columns(self) -> list[Any]:
        """The columns of X that hold ids."""
        names = self._columns_of("attribute", "user", "first", "second")
        return list(dict.fromkeys(chain(names, *self._groupings())))

    def reserved_columns(self) -> list[Any]:
        """The columns of X that are read, but not as features."""
        return self.id_columns()

    def _frame(self, X: Any, fitting: bool) -> Any:
        return read_frame(self, X, fitting=fitting, ids=self.reserved_columns(), keep_sparse=True)

    def _targets(self, y: Any, frame: Any) -> np.ndarray:
        self._require_target(y)
        values = column_or_1d(y, warn=True)
        validation.require_length("y", values, len(frame))
        return values

    def _learn_columns(self, frame: Any, targets: np.ndarray) -> Encoding:
        """How the columns of X become features, with those that are left out."""
        return Encoding.learn(frame, self.features, self.reserved_columns(), targets)

    def _all_features(self) -> Encoding:
        """The encoding of all the design's columns but the intercept's."""
        return self.encoding_

    def _design(self, frame: Any) -> Any:
        return self.encoding_.design(frame, self.has_intercept_, allow_sparse=True)

    @abstractmethod
    def _read_targets(self, frame: Any, y: np.ndarray, weight: Array) -> tuple[Array, Array]:
        """The targets as the loss takes them, and the rows' weights."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalties, and fit to a certified optimum. `groups` goes to the splitter `cv`."""
        validation.choice("loss", self.loss, self._losses)
        validation.choice("model", self.model, ("auto", "paper", "scaled"))
        validation.choice("scaling", self.scaling, ("standard", None))
        if is_dask(X) and (is_regressor(self) or is_classifier(self)):
            return partitioned.fit(self, X, y, sample_weight, groups)
        self._tune(X, y, sample_weight, groups)
        return self._solve()

    def _tune(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> None:
        """Read the rows, and choose the penalties."""
        table = self._frame(X, fitting=True)
        targets = self._targets(y, table)
        given = read_weights(sample_weight, table)
        self._mean_weight = given[given > 0].mean()
        numbers, weight = self._read_targets(table, targets, given)
        # A failed refit must leave nothing old.
        for name in ("effects_", "cv_results_", "_posterior"):
            self.__dict__.pop(name, None)
        kept = weight > 0
        frame = table.take(np.flatnonzero(kept))

        encoding = self._learn_columns(frame, targets[kept])
        encoding.warn_of_left_out(expected=[getattr(y, "name", None)])
        self.has_intercept_ = bool(self.fit_intercept)
        categories = [
            name for name, _, levels in encoding.columns if len(levels) > MANY_LEVELS and self.has_intercept_
        ]
        self.encoding_ = encoding.without(encoding.names(Kind.LEFT_OUT) + categories)
        self._models = Models(
            self._design(frame),
            self._all_features().widths,
            numbers[kept],
            weight[kept],
            IdReader(frame, categories),
            term_columns(self.attribute, self.user, [*self._groupings(), *zip(categories)]),
            loss=self.loss,
            standardise=self.scaling is not None,
            frequencies=hasattr(self, "classes_"),
        )
        self._search = Search(
            self._models, self._folds(table, targets, groups, kept), self.random_state, self.n_jobs
        )
        with own_threads():
            if self.lambdas is None:
                self._record(self._search.choose(self.model))
                self.cv_results_ = self._search.results(self._chosen)
            else:
                self._record(self._given_candidate())

    def _solve(self) -> Self:
        """Fit the chosen model to the rows that it was chosen on."""
        with own_threads():
            self.solution_ = self._models.solve(self._chosen, self.tol)
        self._averaging = "posterior" if self._models.gives_means(self._chosen) else "new groups"
        self.effects_ = self._models.effects(self.solution_)
        return self

    @cached_property
    def _posterior(self) -> Posterior:
        """Found when first needed: for fixed penalties it costs more than the fit."""
        with own_threads():
            noise = Noise.of(self._search, self._chosen, self._mean_weight) if is_regressor(self) else None
            return Posterior.of(self._models, noise)

    def _record(self, chosen: Candidate) -> None:
        self.model_ = chosen.model
        self.best_params_ = chosen._asdict()
        self.lambdas_ = ChosenLambdas(chosen.lambdas)
        self.lambdas_.candidate = self._chosen = chosen

    def _given_candidate(self) -> Candidate:
        model, ridges = self.model, three_numbers("ridges", self.ridges, infinite=False)
        if model == "auto" and isinstance(self.lambdas, ChosenLambdas):
            model, _, ridges = self.lambdas.candidate
        lambdas = self._models.with_absent(three_numbers("lambdas", self.lambdas))
        return Candidate("scaled", lambdas, ridges) if model == "scaled" else Candidate("paper", lambdas)

    def _folds(self, table: Any, targets: np.ndarray, groups: Any, kept: Mask) -> int | list[Split]:
        """The number of folds, or those of the user's splitter among the `kept` rows of the table."""
        if isinstance(self.cv, int | np.integer):
            return validation.count("cv", self.cv, 2)
        if self.lambdas is not None:  # only intervals use the folds
            return HierarchicalEstimator.cv
        if groups is None:
            groups = np.zeros(len(table), np.intp)
            groups[kept] = self._models.groupings[TASK].index[: kept.sum()]
        return given_folds(
            self.cv, table.matrix if isinstance(table, SparseTable) else table, targets, groups, kept
        )

    def _rows(self, X: Any) -> tuple[Any, Any, dict[str, Indices]]:
        """X as a frame, its design, and each row's group in each grouping."""
        check_is_fitted(self)
        frame = self._frame(X, fitting=False)
        return frame, self._design(frame), self.effects_.find(frame)

    def _moments(self, design: Any, found: dict[str, Indices]) -> Array:
        """Two rows: the mean and variance of each score, over which counts and probabilities are averaged.

        A penalised fit's rates and probabilities are means already for the groups that it has seen, since
        they add up to the events. Models from files of formats 1 and 2 average over nothing.
        """
        moments = np.zeros((2, design.shape[0]))
        if self._averaging == "posterior":
            moments[1] = self._posterior.variances(design, found)
        elif self._averaging and self.loss in ("logistic", "poisson"):
            moments = self.effects_.of_new_groups(design, found)
        moments[0] += self.effects_.predict(design, found)
        moments[0] += sum(skew * (found[name] < 0) for name, skew in self.effects_.skews.items())
        return moments

    def count_unseen(self, X: Any) -> dict[Any, int]:
        """Count the rows of X that have an id or a category not seen in fitting.

        Returns
        -------
        dict
            The number of such rows for each column that has any. A tuple of columns, such as (attribute,
            user), counts the rows whose ids have each been seen, but never together.
        """
        check_is_fitted(self)
        frame = self._frame(X, fitting=False)
        reader = IdReader(frame, self.effects_.categories)
        positions: dict[Any, Indices] = {}
        for groups in self.effects_.groups.values():
            codes = reader.codes(groups)
            positions |= dict(zip(groups.columns, codes, strict=True))
            if len(codes) > 1:
                positions[groups.columns] = groups.find(codes, len(frame))[np.min(codes, axis=0) >= 0]
        for name, levels in self._known_levels().items():
            if levels:
                positions[name] = look_up(frame[name], levels)
        return {name: int(np.sum(each < 0)) for name, each in positions.items() if -1 in each}

    def _known_levels(self) -> dict[Any, Any]:
        """The categories of each column of X that becomes features."""
        return {name: levels for name, _, levels in self.encoding_.columns}

    @property
    def feature_labels_(self) -> list[str]:
        """A name for each feature, with the intercept last."""
        return self._all_features().labels + ["(intercept)"] * self.has_intercept_

    @property
    def coef_(self) -> Array:
        """θ in the data's units, where it has an entry for each column of X, as scikit-learn assumes."""
        if self.encoding_.names(Kind.NUMBER, Kind.TIME) != self.columns_in_:
            raise AttributeError("X has ids, categories or unused columns, so read common_coef_, not coef_")
        return self.common_coef_.to_numpy()[: len(self.columns_in_)]

    @property
    def intercept_(self) -> float:
        """The common intercept."""
        return float(self.common_coef_.iloc[-1]) if self.has_intercept_ else 0.0

    @property
    def common_coef_(self) -> pd.Series:
        """θ in the data's units, labelled by feature."""
        labels = pd.Index(self.feature_labels_, name="feature")
        return pd.Series(self.effects_.full(COMMON)[0], labels)

    @property
    def attribute_coef_(self) -> pd.DataFrame:
        """P in the data's units, a row per attribute."""
        index = self.effects_.groups[ATTRIBUTE].index().rename("attribute")
        return pd.DataFrame(self.effects_.full(ATTRIBUTE), index, self.feature_labels_)

    @property
    def user_coef_(self) -> pd.DataFrame:
        """U in the data's units, a row per (attribute, user). It includes what a user's tasks share."""
        effects = self.effects_
        tasks = effects.groups[TASK]
        weights = effects.full(TASK)
        if SHARED in effects.terms:
            weights += effects.full(SHARED)[tasks.codes[:, 1]]
        ids = dict(zip(tasks.columns, tasks.levels(), strict=True))
        levels = [ids.get(column, [None] * tasks.count) for column in (self.attribute, self.user)]
        return pd.DataFrame(
            weights, pd.MultiIndex.from_arrays(levels, names=["attribute", "user"]), self.feature_labels_
        )

    @property
    def group_coef_(self) -> dict[Any, pd.DataFrame]:
        """Each grouping's own effects in the data's units, by its column or tuple of columns.

        A table has a row per group, and a column for each feature in which the groups differ.
        """
        effects, labels = self.effects_, np.array(self.feature_labels_, dtype=object)
        return {
            effects.groups[name].key: pd.DataFrame(weights, effects.groups[name].index(), labels[features])
            for name, (features, weights) in effects.terms.items()
            if name != COMMON
        }

    def has_summary(self) -> bool:
        """Whether it holds the training rows, which `summary` needs."""
        return hasattr(self, "_models")

    def summary(self) -> Summary:
        """What each grouping explains, the common weights with their errors, and each group's effect."""
        check_is_fitted(self)
        if not self.has_summary():
            raise ValueError(
                "a summary needs the training rows, which a model file does not hold, nor a fit on Dask"
            )
        with own_threads():
            return summarise(self, self._models, self._chosen)


def _as_tuple(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)
