"""What a fitted model says about its groupings, features and users."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx._support.text import printed_table
from c2s_cvx._support.validation import Array
from c2s_cvx.estimators.hierarchical.intervals import open_variances
from c2s_cvx.estimators.hierarchical.models import ATTRIBUTE, COMMON, SHARED, TASK
from c2s_cvx.estimators.hierarchical.training import Training

_NEGLIGIBLE = 1e-4  # an effect on the fitted values this small beside their spread is shown as 0
_ALIKE = 0.01  # and attributes whose effects are this small count as agreeing
_SHOWN_FEATURES, _SHOWN_USERS = 30, 5


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What explains the target. It prints the top of each table.

    Attributes
    ----------
    variance : DataFrame
        For the common features, each grouping and the noise: its `groups`, and the `variance` and `share`
        that it accounts for. For labels and counts these are on the scale of the log-odds or the log-mean.
    features : DataFrame
        Each feature's common coefficient, the root mean square of its attribute and user effects, and
        whether it is `shared`: in use, and the same for every attribute.
    users : DataFrame
        Each task's rows, the root mean square of the user's effects on its fitted values, and the feature
        behind most of that.
    effects : dict of DataFrame
        For each grouping, by its column or tuple of columns: each group's rows, and its mean effect on them.
    """

    heading: str
    variance: pd.DataFrame
    features: pd.DataFrame
    users: pd.DataFrame
    effects: dict[Any, pd.DataFrame]

    def __repr__(self) -> str:
        variance = self.variance.assign(share=self.variance["share"].map("{:.1%}".format))
        spreads = [name for name in ("attribute_spread", "user_spread") if self.features[name].any()]
        features = self.features[["common", *spreads, *["shared"] * ("attribute_spread" in spreads)]]
        parts = [self.heading, *(printed_table(each, _SHOWN_FEATURES) for each in (variance, features))]
        if len(deviating := self.users[self.users["deviation"] > 0]):
            heading = f"{len(deviating):,} of {len(self.users):,} tasks deviate. Those that deviate most:"
            parts.append(f"{heading}\n{printed_table(deviating, _SHOWN_USERS)}")
        return "\n\n".join(parts)


def summarise(estimator: Any, training: Training) -> Summary:
    """The summary of an estimator that was fitted to these rows."""
    solution = estimator.solution_
    problem, zeros = solution.problem, solution.problem.zero_point()
    parts = {name: problem.design.fitted(zeros | {name: W}) for name, W in solution.coefficients.items()}
    least = _NEGLIGIBLE * float(np.std(solution.fitted))
    sizes = problem.rows.column_norms / math.sqrt(problem.n_rows)

    def matters(name: str, least: float) -> np.ndarray:
        return np.abs(solution.coefficients[name]).max(axis=1) * sizes > least

    common = estimator.common_coef_
    features = common.where(
        np.abs(common) * sizes * np.where(training.scaling.factors > 0, training.scaling.spreads, 0) > least,
        0.0,
    ).to_frame("common")
    for column, table in (
        ("attribute_spread", estimator.attribute_coef_),
        ("user_spread", estimator.user_coef_),
    ):
        spread = np.sqrt(np.square(table.to_numpy()).mean(axis=0))
        features[column] = np.where(spread * sizes * training.scaling.spreads > least, spread, 0.0)
    features["shared"] = matters(COMMON, least) & ~matters(ATTRIBUTE, _ALIKE * float(np.std(solution.fitted)))

    tasks, own = problem.terms[TASK].grouping, solution.U.copy()
    if SHARED in parts:
        shared = problem.terms[SHARED]
        own[shared.columns] += solution.coefficients[SHARED][:, tasks.parents(shared.grouping)]
    deviation = np.sqrt(
        np.bincount(tasks.index, np.square(parts[TASK] + parts.get(SHARED, 0.0))) / tasks.sizes
    )
    deviation[deviation <= least] = 0.0
    mostly_in = np.array(estimator.feature_labels_)[np.abs(own.T * sizes).argmax(axis=1)]
    users = pd.DataFrame(
        {
            "rows": np.bincount(tasks.index[: training.source.max() + 1]),
            "deviation": deviation,
            "mostly_in": np.where(deviation > 0, mostly_in, ""),
        },
        estimator.user_coef_.index,
    )
    lambdas = ", ".join(f"{value:.4g}" for value in estimator.lambdas_)
    penalised = any(0 < value < math.inf for value in estimator.lambdas_)
    heading = (
        f"The {estimator.model_} model with {f'lambdas ({lambdas})' if penalised else 'no norm penalties'}: "
        f"{solution.status}, relative gap {solution.relative_gap:.1e}"
    )
    users = users.sort_values("deviation", ascending=False, kind="stable")
    effects, observations = {}, slice(training.source.max() + 1)  # without the second halves of ties
    for name, term in problem.terms.items():
        if name != COMMON and not term.removed:
            rows, groups = np.bincount(index := term.grouping.index[observations]), training.groups[name]
            means = np.bincount(index, parts[name][observations]) / rows
            effects[groups.key] = pd.DataFrame(
                {"rows": rows, "effect": means * (np.abs(means) > least)}, groups.index()
            )
    return Summary(heading, _variance_table(training, parts), features, users, effects)


def _variance_table(training: Training, parts: dict[str, Array]) -> pd.DataFrame:
    """A term's variance is that of its part of the fitted values, plus what the data leave open about it."""
    models, rows = training.models, {}
    base, weight = models.base, models.base.weighted(np.ones(models.base.n_rows))
    weight, (variances, remaining) = weight / weight.sum(), open_variances(models)
    for name, part in parts.items():
        if name == COMMON or (name not in models.absent and part.any()):
            variance = float(weight @ np.square(part - weight @ part))
            if name != COMMON and name in variances:
                unsure = weight * remaining[name][base.terms[name].grouping.index]
                variance += float(base.rows.column_squares(unsure) @ variances[name])
            groups = training.groups[name]
            rows["(features)" if name == COMMON else groups.title] = (
                None if name == COMMON else len(groups.codes),
                variance,
            )
    mixed = models.mixed
    if mixed.loss.of_residual:
        noise = float(
            np.mean(mixed.weight * np.square(mixed.problem.y - mixed.fitted) / (1 - mixed.leverages))
        )
    elif mixed.loss.binary:
        noise = math.pi**2 / 3  # the variance of the logistic distribution
    else:
        noise = math.log1p(2 * mixed.dispersion / float(np.mean(base.weighted(base.y))))
    rows["(noise)"] = (None, noise)
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="source"), ["groups", "variance"])
    total = table["variance"].sum() or 1.0
    table["variance"] = table["variance"].where(table["variance"] > _NEGLIGIBLE**2 * total, 0.0)
    return table.astype({"groups": "Int64"}).assign(share=table["variance"] / total)
