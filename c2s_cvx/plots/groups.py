"""A grouping's effects, sorted."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from c2s_cvx.plots.canvas import LITERAL, name_ticks, prepare, short

_MOST_NAMED = 40


def effects(
    estimator: Any, grouping: Any = None, feature: Any = None, *, figure: Figure | None = None
) -> Figure:
    """The groups of one grouping, sorted by their effect.

    Every group is named where there are few, and otherwise evenly spaced ones, with the two ends.

    Parameters
    ----------
    estimator : fitted hierarchical estimator
    grouping : column or tuple of columns, optional
        A key of `group_coef_`. By default, the grouping whose effects differ most.
    feature : str, optional
        Draw each group's effect on this feature's slope, in place of its mean effect on its own rows.
    figure : Figure, optional

    Returns
    -------
    Figure
    """
    if not hasattr(estimator, "group_coef_") or not (slopes := estimator.group_coef_):
        raise ValueError("estimator must be a hierarchical estimator, fitted with at least one grouping")
    if grouping is not None and grouping not in slopes:
        raise ValueError(f"grouping must be one of {', '.join(map(repr, slopes))}, not {grouping!r}")
    if feature is None:
        tables = {key: table["effect"] for key, table in estimator.summary().effects.items()}
    else:
        tables = {key: table[feature] for key, table in slopes.items() if feature in table}
    if not tables or (grouping is not None and grouping not in tables):
        raise ValueError(f"those groups have no slopes of their own on the feature {feature!r}")
    if grouping is None:
        grouping = max(tables, key=lambda key: tables[key].std(ddof=0))
    values = tables[grouping].sort_values(kind="stable")

    named = min(len(values), _MOST_NAMED)
    figure = prepare(figure, 6.5, 1.5 + 0.16 * named)
    axes = figure.subplots()
    axes.axvline(0, color="0.6", linewidth=0.8)
    axes.plot(values.to_numpy(), np.arange(len(values)), "o", markersize=5 if named == len(values) else 2)
    name_ticks(axes.yaxis, len(values), values.index.tolist(), _MOST_NAMED)
    axes.grid(axis="y", color="0.92")
    axes.margins(y=0.5 / named)
    title = " × ".join(map(str, grouping)) if isinstance(grouping, tuple) else grouping
    axes.set_ylabel(f"{short(title)} ({len(values):,} groups)", **LITERAL)
    axes.set_xlabel(
        "mean effect" if feature is None else f"effect on the slope of {short(feature)}", **LITERAL
    )
    return figure
