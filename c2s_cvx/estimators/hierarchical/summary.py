"""What a fitted model says about its groupings, features and groups."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx._support.text import printable, printed_table
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.products import group_sums
from c2s_cvx.estimators.hierarchical.elimination import bilinear_forms, by_group
from c2s_cvx.estimators.hierarchical.groups import ATTRIBUTE, COMMON, SHARED, TASK
from c2s_cvx.estimators.hierarchical.mixed import block_sums
from c2s_cvx.estimators.hierarchical.models import Candidate, Models
from c2s_cvx.tables.standardisation import Standardisation

_NEGLIGIBLE = 1e-3  # an effect on the fitted values this small beside their spread is shown as 0
_ALIKE = 0.01  # and attributes whose effects are this small count as agreeing
_SHOWN_FEATURES, _SHOWN_USERS = 30, 5


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What explains the target. It prints the top of its main tables.

    Variances and standard errors are those of the mixed model, whichever model was chosen. For labels and
    counts, everything is on the scale of the log-odds or the log-mean.

    Attributes
    ----------
    variance : DataFrame
        For the common features, each grouping and the noise: its `groups`, and the `variance` and `share`
        that it accounts for.
    features : DataFrame
        Each feature's `common` weight and its `standard_error`, its spread between attributes and between
        users, and whether it is `shared`: in use, and the same for every attribute.
    spreads : DataFrame
        The standard deviation of each weight between the groups of each grouping. That of the intercept
        is taken at the features' means.
    users : DataFrame
        Each task's rows, the root mean square of the user's effects on its fitted values, and the feature
        behind most of that.
    effects : dict of DataFrame
        For each grouping, by its column or tuple of columns: each group's `rows`, its mean `effect` on them,
        and the `standard_error` of that.
    errors : dict of DataFrame
        The standard errors of the estimator's `group_coef_`.
    """

    heading: str
    variance: pd.DataFrame
    features: pd.DataFrame
    spreads: pd.DataFrame
    users: pd.DataFrame
    effects: dict[Any, pd.DataFrame]
    errors: dict[Any, pd.DataFrame]
    closing: str = ""

    def __repr__(self) -> str:
        variance = self.variance.assign(share=self.variance["share"].map("{:.1%}".format))
        weights = self.features[["common", "standard_error"]].set_axis(["weight", "standard error"], axis=1)
        weights = pd.concat([weights, self.spreads.add_prefix("spread by ")], axis=1)
        tables = [printed_table(table, _SHOWN_FEATURES) for table in (variance, weights)]
        return "\n\n".join([self.heading, *tables, self.closing]).rstrip()


def summarise(estimator: Any, models: Models, chosen: Candidate) -> Summary:
    """The summary of an estimator that was fitted to these rows."""
    solution, mixed, scaling = estimator.solution_, models.mixed, models.scaling
    labels = estimator.common_coef_.index
    sizes = models.base.rows.column_norms / math.sqrt(models.base.n_rows)
    least = _NEGLIGIBLE * solution.fitted.std()
    parts, weights, spreads = {}, {}, {}
    for name, W in solution.coefficients.items():
        parts[name] = solution.problem.design.fitted(solution.problem.zero_point() | {name: W})
        weights[name] = solution.on_features(name)
        variances = np.square(weights[name]).mean(axis=1)
        if models.is_mixed(chosen) and name != COMMON:
            variances = mixed.dispersion * models.variances.get(name, variances)
        spread = np.sqrt(variances)
        spreads[name] = spread * (spread * sizes > least) * scaling.factors

    # On wide data, the mixed model has not seen most of the features.
    estimates = {} if models.wide else mixed.on_all_rows(models.sizes)
    is_alike = spreads[ATTRIBUTE] * scaling.spreads * sizes <= least * _ALIKE / _NEGLIGIBLE
    features = pd.DataFrame(
        {
            "common": estimator.common_coef_,
            "standard_error": _common_errors(models, estimates[COMMON][1][0]) if estimates else np.nan,
            "attribute_spread": spreads[ATTRIBUTE],
            "user_spread": np.hypot(spreads[TASK], spreads.get(SHARED, 0.0)),
            "shared": (spreads[COMMON] > 0) & is_alike,
        }
    )

    originals = models.source.max() + 1  # the second halves of ties come after them
    rows = {name: np.bincount(grouping.index[:originals]) for name, grouping in models.groupings.items()}
    spread_table, effects, errors = pd.DataFrame(index=labels), {}, {}
    for name, (own, _) in estimator.effects_.terms.items():
        if name != COMMON:
            groups, grouping = models.groups[name], models.groupings[name]
            weight_errors, effect_errors = _group_errors(models, grouping, own, estimates.get(name))
            index, means = groups.index(), _means(grouping, parts[name])
            columns = {"rows": rows[name], "effect": means, "standard_error": effect_errors}
            effects[groups.key] = pd.DataFrame(columns, index)
            errors[groups.key] = pd.DataFrame(weight_errors, index, labels[own])
            spread_table[groups.title] = spreads[name]

    tasks, own = models.groupings[TASK], weights[TASK]
    if SHARED in parts:
        own = own + weights[SHARED][:, tasks.parents(models.groupings[SHARED])]
    deviation = np.sqrt(_means(tasks, np.square(parts[TASK] + parts.get(SHARED, 0.0))))
    deviation[deviation <= least] = 0.0
    mostly_in = np.where(deviation > 0, labels[np.abs(own.T * sizes).argmax(axis=1)], "")
    users = pd.DataFrame(
        {"rows": rows[TASK], "deviation": deviation, "mostly_in": mostly_in}, estimator.user_coef_.index
    )
    users = users.sort_values("deviation", ascending=False, kind="stable")

    kind, closing = "Mixed model", ""
    if not models.is_mixed(chosen):
        kind = "Penalised model with lambdas ({:.4g}, {:.4g}, {:.4g})".format(*chosen.lambdas)
    if not chosen.ridges[2] and deviation.any():  # only a norm penalty sets some groups apart from the rest
        table = users[users["deviation"] > 0].rename_axis([estimator.attribute, estimator.user])
        closing = printable(
            f"{len(table):,} of {len(users):,} groups of {models.groups[TASK].title} deviate:\n"
        )
        closing += printed_table(table, _SHOWN_USERS)
    heading = f"{kind}, {estimator.loss} loss: {solution.status}, relative gap {solution.relative_gap:.1e}"
    variance = _variance_table(models, parts[COMMON])
    return Summary(heading, variance, features, spread_table, users, effects, errors, closing)


def _means(grouping: Grouping, rows: Array) -> Array:
    return group_sums(rows, grouping.index, grouping.count, 1 / grouping.sizes[grouping.index])


def _to_raw(scaling: Standardisation) -> Array:
    """The matrix that takes a row of standardised weights to the data's units."""
    to_raw, shifts = scaling.restore(np.eye(len(scaling.factors)))
    to_raw[:, -1] += shifts
    return to_raw


def _errors(covariance: Array, combinations: Array) -> Array:
    """The standard error of each column's combination of weights that have this covariance."""
    return np.sqrt(np.abs((covariance @ combinations * combinations).sum(axis=-2)))


def _group_errors(models: Models, grouping: Grouping, features: Indices, estimate: Any) -> tuple[Any, Any]:
    """Of each group's weights and of its mean effect, if the mixed model has an estimate for the grouping."""
    if not estimate:
        return np.nan, np.nan
    covariance, _, alike = estimate
    means = _means(grouping, models.base.rows.select(features).dense())
    variances = bilinear_forms(by_group(means, alike, len(covariance)), covariance, means)
    return _errors(covariance, _to_raw(models.scaling.select(features)))[alike], np.sqrt(np.abs(variances))


def _common_errors(models: Models, covariance: Array) -> Array:
    """The data fix a category's weight only beside its column's others, whose mean joins the intercept."""
    to_raw, widths = _to_raw(models.scaling), block_sums(models.blocks)
    means = to_raw @ (np.equal.outer(models.blocks, models.blocks) * (widths > 1) * models.intercept / widths)
    to_raw -= means
    to_raw[:, -1] += means @ (1 / widths)
    return _errors(covariance, to_raw)


def _variance_table(models: Models, common: Array) -> pd.DataFrame:
    """A grouping's variance is that of a new group's effect on a row, averaged over the rows."""
    mixed = models.mixed
    groups = [models.groups[level.name] for level in mixed.levels]
    of_features = np.cov(common, aweights=models.base.sample_weight, ddof=0)
    variances = np.hstack([of_features, mixed.dispersion * mixed.variances(), mixed.noise_variance()])
    total = variances.sum() or 1.0
    variances *= variances > _NEGLIGIBLE**2 * total
    counts = pd.array([None, *(each.count for each in groups), None], "Int64")
    sources = pd.Index(["(features)", *(each.title for each in groups), "(noise)"], name="source")
    return pd.DataFrame({"groups": counts, "variance": variances, "share": variances / total}, sources)
