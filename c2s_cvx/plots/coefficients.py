"""A model's coefficients. In the heat maps exact zeros are grey, so a support can be read off."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from c2s_cvx._support.validation import Array, choice
from c2s_cvx.plots.canvas import LITERAL, name_ticks, prepare, short, solution_of
from c2s_cvx.split.similarity import match_topics

_COLOURS = colormaps["RdBu_r"].with_extremes(bad="0.78")
_PAPER_TITLES = {"theta": ("θ", "all rows"), "P": ("P", "attribute"), "U": ("U", "task")}  # panel, and axis
_MOST_CELLS = 250  # along one side: fewer than a large panel has pixels
_MOST_NAMED = 40  # groups whose names fit on one page
_STANDARD_ERRORS = 1.96  # to each side of an effect, for 95%
_INCHES_PER_NAME = 0.17
_NEGLIGIBLE = 1e-4  # beside the largest weight on standardised columns


class _Side(NamedTuple):
    """One axis of a heat map: its title, its tick names, and the positions at which a new group starts."""

    title: str
    names: Sequence[Any] | None = None
    starts: Any = ()


def blocks(
    solution: Any,
    feature_names: Sequence[Any] | None = None,
    *,
    truth: Any = None,
    figure: Figure | None = None,
) -> Figure:
    """The weights of a convex solution or a hierarchical estimator: a panel and a scale for each term.

    A term that is left out of the model, or that an estimator has no use for, has no panel. Where there are
    too many groups or features to draw, a cell shows the largest entry that it covers.

    Parameters
    ----------
    solution : Solution or fitted estimator
        An estimator's weights are those of its standardised columns.
    feature_names : sequence, optional
        By default the names of the data frame's columns.
    truth : optional
        Anything with the same `coefficients`, or with `theta`, `P` and `U`. It is drawn above, to scale.
    figure : Figure, optional

    Returns
    -------
    Figure
    """
    fitted = getattr(solution, "solution_", solution)
    terms = _term_weights("solution", fitted)
    models = {"": terms}
    if truth is not None:
        models = {"true ": _term_weights("truth", getattr(truth, "solution_", truth)), "fitted ": terms}
        if models["true "].keys() != terms.keys():
            raise ValueError("truth does not fit the solution: their terms differ")
    sizes = {name: max(np.abs(model[name]).max() for model in models.values()) for name in terms}
    declared = getattr(getattr(fitted, "problem", None), "terms", {})
    titles = {name: _PAPER_TITLES.get(name, (name, "group")) for name in terms}
    # In a solution, that a penalty has emptied a term is worth seeing.
    drawn = [name for name in terms if sizes[name] or name not in declared or not declared[name].removed]
    if hasattr(solution, "effects_"):
        drawn = [name for name in terms if sizes[name] > _NEGLIGIBLE * max(sizes.values())]
        for name, groups in solution.effects_.groups.items():
            titles[name] = f"by {groups.title}" if groups.columns else "common", groups.title
    drawn = drawn or list(terms)[:1]
    features = _Side("feature", _feature_names(solution, feature_names, len(terms[drawn[0]])))
    widths = [min(8, 1 + terms[name].shape[1] ** 0.6) for name in drawn]
    figure = prepare(figure, min(14, 3 + 0.7 * sum(widths)), 1.5 + _height(features) * len(models))
    grid = figure.subplots(len(models), len(drawn), width_ratios=widths, squeeze=False)
    for column, name in zip(grid.T, drawn, strict=True):
        title, axis_title = titles[name]
        matrices = {word + title: model[name] for word, model in models.items()}
        groups = _groups(axis_title, declared[name].grouping) if declared else _Side(axis_title)
        _draw(figure, column, matrices, features if name == drawn[0] else None, groups, same_scale=True)
    return figure


def _term_weights(argument: str, model: Any) -> dict[str, Array]:
    """Each term's weights, with a row for every feature."""
    if not hasattr(getattr(model, "problem", None), "terms"):
        model = solution_of(argument, model, list(_PAPER_TITLES))
        return {name: np.c_[getattr(model, name)] for name in _PAPER_TITLES}
    if hasattr(model, "on_features"):
        return {name: model.on_features(name) for name in model.coefficients}
    found = {}
    for name, term in model.problem.terms.items():
        found[name] = np.zeros((model.problem.n_features, term.shape[1]))
        found[name][term.columns] = model.coefficients[name]
    return found


def _groups(title: str, grouping: Any) -> _Side:
    """The axis of a term's groups. Lines separate the groups of its first column, if it has several."""
    if not grouping.keys:
        return _Side("all rows", [""])
    first, *others = grouping.keys
    return _Side(title, grouping.labels, np.flatnonzero(first[1:] != first[:-1]) + 1 if others else ())


def _height(features: _Side) -> float:
    """Room, in inches, to name every feature."""
    return max(2.5, _INCHES_PER_NAME * min(len(features.names or ()), _MOST_CELLS))


def factors(
    solution: Any,
    feature_names: Sequence[Any] | None = None,
    *,
    truth: Any = None,
    figure: Figure | None = None,
) -> Figure:
    """A, B, W, H and Θ of a SPLIT solution or fitted estimator. Lines separate the views.

    Parameters
    ----------
    solution : SplitSolution or fitted estimator
    feature_names : sequence, optional
    truth : optional
        A model with the same parts. It is drawn above, and the topics are put in its order and sign. Only Θ
        shares its colour scale with the truth: the penalties decide how the factors divide it.
    figure : Figure, optional

    Returns
    -------
    Figure
    """
    parts = ("A", "B", "W", "H", "Theta")
    fitted = solution_of("solution", solution, (*parts, "view_sizes"))
    shown = {part: getattr(fitted, part) for part in parts}
    models = {"": shown}
    if truth is not None:
        truth = solution_of("truth", truth, parts)
        order, signs = match_topics(fitted.W, truth.W)
        shown.update({part: shown[part][:, order] * signs for part in "AW"})
        shown.update(B=fitted.B[:, order], H=fitted.H[order] * signs[:, None])
        models = {"true ": {part: getattr(truth, part) for part in parts}, "fitted ": shown}
    views = np.cumsum(fitted.view_sizes)[:-1].tolist()
    named = _Side("feature", _feature_names(solution, feature_names, len(fitted.A)), views)
    topics, tasks = _Side("topic"), _Side("task")
    sides = ((named, topics), (_Side("view"), topics), (named, topics), (topics, tasks), (named, tasks))
    figure = prepare(figure, 13 if named.names is None else 16, 1.5 + _height(named) * len(models))
    grid = figure.subplots(len(models), 5, width_ratios=(1, 1, 1, 1.4, 1.4), squeeze=False)
    for column, part, symbol, side in zip(
        grid.T, parts, ("A", "B", "W = A ∘ B", "H", "Θ = WH"), sides, strict=True
    ):
        matrices = {word + symbol: model[part] for word, model in models.items()}
        _draw(figure, column, matrices, *side, same_scale=part == "Theta")
    return figure


def effects(
    estimator: Any, grouping: Any = None, feature: Any = None, *, figure: Figure | None = None
) -> Figure:
    """The groups of one grouping, sorted by their effect, with bars that hold it with probability 95%.

    Every group is named where there are few, and otherwise evenly spaced ones, with the two ends.

    Parameters
    ----------
    estimator : fitted hierarchical estimator
        One that has no `summary()` needs `feature`, and is drawn without bars.
    grouping : column or tuple of columns, optional
        A key of `group_coef_`. By default, the grouping whose effects differ most.
    feature : str, optional
        Draw each group's effect on this feature's slope, in place of its mean effect on its own rows.
    figure : Figure, optional

    Returns
    -------
    Figure
    """
    slopes = getattr(estimator, "group_coef_", None)
    if not slopes:
        raise ValueError("estimator must be a hierarchical estimator, fitted with at least one grouping")
    choice("grouping", grouping, [*slopes, None])
    if feature is None:
        tables = estimator.summary().effects
    else:
        errors = estimator.summary().errors if estimator.has_summary() else {}
        tables = {
            key: table[feature]
            .to_frame("effect")
            .assign(standard_error=errors[key][feature] if errors else 0.0)
            for key, table in slopes.items()
            if feature in table
        }
    if grouping is None:
        grouping = max(tables, key=lambda key: tables[key]["effect"].std(ddof=0), default=None)
    if grouping not in tables:
        raise ValueError(f"those groups have no slopes of their own on the feature {feature!r}")
    table = tables[grouping].sort_values("effect", kind="stable")

    named = min(len(table), _MOST_NAMED)
    figure = prepare(figure, 6.5, 1.5 + _INCHES_PER_NAME * named)
    axes = figure.subplots()
    axes.axvline(0, color="0.6", linewidth=0.8)
    bars = _STANDARD_ERRORS * table["standard_error"].fillna(0.0)
    size = 5 if named == len(table) else 2
    axes.hlines(range(len(table)), table["effect"] - bars, table["effect"] + bars, color="0.7")
    axes.plot(table["effect"].to_numpy(), range(len(table)), "o", markersize=size)
    name_ticks(axes.yaxis, len(table), table.index.tolist(), _MOST_NAMED)
    axes.margins(y=0.5 / named)
    axes.set_ylabel(f"{short(grouping)} ({len(table):,} groups)", **LITERAL)
    axes.set_xlabel(
        "mean effect" if feature is None else f"effect on the slope of {short(feature)}", **LITERAL
    )
    return figure


def _feature_names(given: Any, names: Any, n_features: int) -> Sequence[Any] | None:
    if names is None:
        names = getattr(
            given, "feature_labels_", getattr(getattr(given, "problem", None), "column_names", None)
        )
        # SPLIT's logistic intercept is a view of its own.
        if names is not None and len(names) == n_features - 1:
            names = [*names, "(intercept)"]
    if names is not None and len(names := list(names)) != n_features:
        raise ValueError(f"feature_names has {len(names)} entries, but the model has {n_features} features")
    return names


def _draw(
    figure: Figure,
    column: Sequence[Axes],
    matrices: dict[str, Array],
    down: _Side | None,
    across: _Side,
    *,
    same_scale: bool,
) -> None:
    """One matrix of each model, one above the other."""
    if len(shapes := {matrix.shape for matrix in matrices.values()}) > 1:
        raise ValueError(f"truth does not fit the solution: {' and '.join(matrices)} differ in shape")
    ((height, width),) = shapes
    largest = max(np.abs(matrix).max() for matrix in matrices.values())
    for axes, (title, matrix) in zip(column, matrices.items(), strict=True):
        limit = (largest if same_scale else np.abs(matrix).max()) or 1.0
        image = axes.imshow(
            np.ma.masked_equal(_thinned(_thinned(matrix).T).T, 0.0),
            cmap=_COLOURS,
            vmin=-limit,
            vmax=limit,
            aspect="auto",
            interpolation="nearest",
            extent=(-0.5, width - 0.5, height - 0.5, -0.5),
        )
        figure.colorbar(image, ax=axes, aspect=40, fraction=0.2 if width == 1 else 0.08, pad=0.02)
        axes.set(ylabel=down.title if down else "", yticks=[])
        axes.set_title(short(title), **LITERAL)
        axes.set_xlabel(short(across.title), **LITERAL)
        name_ticks(axes.xaxis, width, across.names, 16)
        if down:
            name_ticks(axes.yaxis, height, down.names, _MOST_CELLS)
        for side, rule in ((across, axes.axvline), (down, axes.axhline)):
            if side and len(side.starts) < 30:
                for start in side.starts:
                    rule(start - 0.5, color="black", linewidth=0.6)


def _thinned(matrix: Array) -> Array:
    """Runs of rows, each reduced to its entry of largest size: resampling would lose a lone deviant."""
    if len(matrix) <= _MOST_CELLS:
        return matrix
    starts = np.arange(_MOST_CELLS) * len(matrix) // _MOST_CELLS
    highest, lowest = np.maximum.reduceat(matrix, starts), np.minimum.reduceat(matrix, starts)
    return np.where(highest >= -lowest, highest, lowest)
