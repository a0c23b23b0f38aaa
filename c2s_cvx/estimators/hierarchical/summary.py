"""What a fitted model says about its groupings, features and groups."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx._support.text import printable, printed_table
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.estimators.hierarchical.elimination import bilinear_forms, by_group
from c2s_cvx.estimators.hierarchical.groups import ATTRIBUTE, COMMON, SHARED, TASK
from c2s_cvx.estimators.hierarchical.mixed import block_sums
from c2s_cvx.estimators.hierarchical.models import Candidate, Models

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
    solution, base, mixed = estimator.solution_, models.base, models.mixed
    zeros = solution.problem.zero_point()
    parts = {
        name: solution.problem.design.fitted(zeros | {name: W}) for name, W in solution.coefficients.items()
    }
    weights = {name: solution.on_features(name) for name in parts}
    sizes = base.rows.column_norms / math.sqrt(base.n_rows)
    least = _NEGLIGIBLE * solution.fitted.std()
    labels = estimator.common_coef_.index

    # Spreads and errors, first of the standardised weights.
    spreads = {name: np.sqrt(np.square(W).mean(axis=1)) for name, W in weights.items()}
    if models.is_mixed(chosen):
        spreads |= {
            name: np.sqrt(mixed.dispersion * models.variances[name])
            for name in models.variances.keys() - {COMMON}
        }
    spreads = {name: each * (each * sizes > least) for name, each in spreads.items()}
    raw_spreads = {name: each * models.scaling.factors for name, each in spreads.items()}
    common_errors, errors, effect_errors = _standard_errors(models)
    features = pd.DataFrame(
        {
            "common": estimator.common_coef_,
            "standard_error": common_errors,
            "attribute_spread": raw_spreads[ATTRIBUTE],
            "user_spread": np.hypot(raw_spreads[TASK], raw_spreads.get(SHARED, 0.0)),
            "shared": (spreads[COMMON] > 0) & (spreads[ATTRIBUTE] * sizes <= least * _ALIKE / _NEGLIGIBLE),
        }
    )

    originals = models.source.max() + 1  # the second halves of ties come after them
    rows = {name: np.bincount(grouping.index[:originals]) for name, grouping in models.groupings.items()}
    spread_table, effects, error_tables = pd.DataFrame(index=labels), {}, {}
    for name, (own, _) in estimator.effects_.terms.items():
        if name != COMMON:
            groups = models.groups[name]
            index = groups.index()
            means = _means(models.groupings[name], parts[name])
            columns = {"rows": rows[name], "effect": means, "standard_error": effect_errors.get(name, np.nan)}
            effects[groups.key] = pd.DataFrame(columns, index)
            error_tables[groups.key] = pd.DataFrame(errors.get(name, np.nan), index, labels[own])
            spread_table[groups.title] = raw_spreads[name]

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
    heading = f"{kind}, {base.loss} loss: {solution.status}, relative gap {solution.relative_gap:.1e}"
    return Summary(
        heading=heading,
        variance=_variance_table(models, parts[COMMON]),
        features=features,
        spreads=spread_table,
        users=users,
        effects=effects,
        errors=error_tables,
        closing=closing,
    )


def _means(grouping: Grouping, rows: Array) -> Array:
    return by_group(1 / grouping.sizes[grouping.index, None], grouping.index, grouping.count).T @ rows


def _standard_errors(models: Models) -> tuple[Any, dict[str, Array], dict[str, Array]]:
    """Of the common weights, of each term's weights, and of its groups' mean effects, in the data's units."""
    if models.wide:  # the mixed model has not seen most of the features
        return np.nan, {}, {}
    mixed, X = models.mixed, models.base.X
    estimates = mixed.on_all_rows(models.sizes)
    to_raw, shifts = models.scaling.restore(np.eye(X.shape[1]))
    to_raw[:, -1] += shifts
    errors, effect_errors = {}, {}
    for level in mixed.levels:
        covariance, _, index = estimates[level]
        grouping, own = models.groupings[level.name], level.features
        convert = to_raw[np.ix_(own, own)]
        errors[level.name] = np.sqrt(np.abs((covariance @ convert * convert).sum(axis=1)))[index]
        means = _means(grouping, X[:, own])
        variances = bilinear_forms(by_group(means, index, len(covariance)), covariance, means)
        effect_errors[level.name] = np.sqrt(np.abs(variances))

    # The data fix a category's weight only beside its column's others, whose mean joins the intercept.
    widths = block_sums(models.blocks)
    means = to_raw @ (np.equal.outer(models.blocks, models.blocks) * (widths > 1) * models.intercept / widths)
    to_raw -= means
    to_raw[:, -1] += means @ (1 / widths)
    _, (common,), _ = estimates[mixed.root]
    return np.sqrt(np.abs((common @ to_raw * to_raw).sum(axis=0))), errors, effect_errors


def _variance_table(models: Models, common: Array) -> pd.DataFrame:
    """A grouping's variance is that of a new group's effect on a row, averaged over the rows."""
    mixed = models.mixed
    rows: list[Any] = [
        ("(features)", None, float(np.cov(common, aweights=models.base.sample_weight, ddof=0)))
    ]
    for level, variance in zip(mixed.levels, mixed.variances(), strict=True):
        groups = models.groups[level.name]
        rows.append((groups.title, groups.count, mixed.dispersion * variance))
    rows.append(("(noise)", None, mixed.noise_variance()))
    table = pd.DataFrame(rows, columns=["source", "groups", "variance"])
    total = table["variance"].sum() or 1.0
    table["variance"] *= table["variance"] > _NEGLIGIBLE**2 * total
    return table.astype({"groups": "Int64"}).assign(share=table["variance"] / total).set_index("source")
