"""Pictures of any solution of either model. In the heat maps exact zeros are grey.

Each function returns a matplotlib `Figure`, which shows itself in a notebook and has `savefig`. None of
them touches pyplot; for a window, pass `figure=plt.figure()` and call `plt.show()`.
"""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure

from c2s_cvx._support.text import printable
from c2s_cvx._support.validation import EPSILON, Array, choice, float_array, number
from c2s_cvx.convex.solution import Solution
from c2s_cvx.penalties import SumOfNorms
from c2s_cvx.split.similarity import match_topics

__all__ = ["blocks", "convergence", "cross_validation", "effects", "factors", "path"]

_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' text is drawn as text
_COLOURS = colormaps["RdBu_r"].with_extremes(bad="0.78")
_LONGEST_LABEL = 40
_MOST_CELLS = 250  # along one side: fewer than a large panel has pixels
_MOST_NAMED = 40  # groups whose names fit on one page
_MOST_MARKS = 30  # markers on a curve, or lines across a panel: more would hide it
_STANDARD_ERRORS = 1.96  # to each side of an effect, for 95%
_INCHES_PER_NAME = 0.17
_WIDE_RATIO = 30  # of the largest value to the least: beyond it, a linear axis flattens the small ones
_NEGLIGIBLE = 1e-4  # beside the largest weight on standardised columns

_PAPER_TITLES = {"theta": ("θ", "all rows"), "P": ("P", "attribute"), "U": ("U", "task")}  # panel, and axis
_PAPER_PARTS = {"theta": "entries of θ", "P": "rows of P", "U": "columns of U"}
_FACTORS = ("A", "B", "W", "H", "Theta")
# The parts of SPLIT's objective. Two can coincide, so their dashes differ.
_SPLIT_DASHES = {"loss": "-.", "penalty_A": ":", "penalty_B": "--", "penalty_H": "-."}


class _Side(NamedTuple):
    """One axis of a heat map: its title, its tick names, and the positions at which a new group starts."""

    title: str
    names: Sequence[Any] | None = None
    starts: Any = ()


class _Panel(NamedTuple):
    """A heat map of each model's matrix called `part`. Its `width` is relative to the other panels'."""

    part: str
    title: str
    down: _Side
    across: _Side
    width: float = 1.0
    shares_scale: bool = False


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
    fitted = _unwrapped(solution, "solution_")
    weights = _term_weights("solution", fitted)
    models = [weights] if truth is None else [_term_weights("truth", truth), weights]
    if models[0].keys() != weights.keys():
        raise ValueError("truth does not fit the solution: their terms differ")
    sizes = {name: max(np.abs(model[name]).max() for model in models) for name in weights}
    terms = getattr(_unwrapped(fitted, "problem"), "terms", {})
    titles = dict(_PAPER_TITLES)
    if hasattr(solution, "effects_"):
        drawn = [name for name in weights if sizes[name] > _NEGLIGIBLE * max(sizes.values())]
        for name, groups in solution.effects_.groups.items():
            titles[name] = f"by {groups.title}" if groups.columns else "common", groups.title
    else:  # in a solution, that a penalty has emptied a term is worth seeing
        drawn = [name for name in weights if sizes[name] or not (terms and terms[name].removed)]
    panels: list[_Panel] = []
    for name in drawn or list(weights)[:1]:
        n_features, n_groups = weights[name].shape
        title, axis_title = titles.get(name, (name, "group"))
        down = _Side("", []) if panels else _features(solution, feature_names, n_features)
        across = _groups(axis_title, terms[name].grouping) if terms else _Side(axis_title)
        panels.append(_Panel(name, title, down, across, min(8, 1 + n_groups**0.6), shares_scale=True))
    return _heat_maps(figure, min(14, 3 + 0.7 * sum(panel.width for panel in panels)), panels, models)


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
    fitted = _solution("solution", solution, (*_FACTORS, "view_sizes"))
    shown = _matrices(fitted, _FACTORS)
    models = [shown]
    if truth is not None:
        truth = _solution("truth", truth, _FACTORS)
        order, signs = match_topics(fitted.W, truth.W)
        shown.update({part: shown[part][:, order] * signs for part in "AW"})
        shown.update(B=fitted.B[:, order], H=fitted.H[order] * signs[:, None])
        models.insert(0, _matrices(truth, _FACTORS))
    features = _features(solution, feature_names, len(fitted.A))._replace(
        starts=np.cumsum(fitted.view_sizes)[:-1]
    )
    topics = _Side("topic")
    tasks = _Side("task")
    panels = [
        _Panel("A", "A", features, topics),
        _Panel("B", "B", _Side("view"), topics),
        _Panel("W", "W = A ∘ B", features, topics),
        _Panel("H", "H", topics, tasks, 1.4),
        _Panel("Theta", "Θ = WH", features, tasks, 1.4, shares_scale=True),
    ]
    return _heat_maps(figure, 16 if features.names else 13, panels, models)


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
    figure = _prepared(figure, 6.5, 1.5 + _INCHES_PER_NAME * named)
    axes = figure.subplots()
    axes.axvline(0, color="0.6", linewidth=0.8)
    bars = _STANDARD_ERRORS * table["standard_error"].fillna(0.0)
    size = 5 if named == len(table) else 2
    axes.errorbar(
        table["effect"].to_numpy(), range(len(table)), xerr=bars, fmt="o", markersize=size, ecolor="0.7"
    )
    _label(axes.yaxis, f"{_short(grouping)} ({len(table):,} groups)", table.index.tolist(), _MOST_NAMED)
    _label(axes.xaxis, "mean effect" if feature is None else f"effect on the slope of {_short(feature)}")
    axes.margins(y=0.5 / named)
    return figure


def convergence(runs: Any, *, optimum: float | None = None, figure: Figure | None = None) -> Figure:
    """The objective at each iteration, and its relative excess over the optimum.

    Parameters
    ----------
    runs : solution, fitted estimator, history or sequence of objectives, or a mapping from labels to those
        A single SPLIT run also shows its loss and its three penalties.
    optimum : float, optional
        By default the lowest objective seen.
    figure : Figure, optional

    Returns
    -------
    Figure
    """
    labelled = runs if isinstance(runs, Mapping) else {"objective": runs}
    curves = []
    for label, run in labelled.items():
        history = _unwrapped(run, "solution_", "history")
        name = f"runs[{label!r}]" if runs is labelled else "runs"
        curves.append(float_array(name, _unwrapped(history, "objective"), 1))
    if not curves or not all(map(len, curves)):
        raise ValueError("runs must hold at least one run, each with at least one objective")
    lowest = min(map(np.min, curves)) if optimum is None else number("optimum", optimum, zero=True)
    excesses = [(curve - lowest) / (lowest or 1.0) for curve in curves]
    has_excess = np.concatenate(excesses).max() > EPSILON
    figure = _prepared(figure, 10 if has_excess else 5, 4)
    left = figure.add_subplot(1, 2 if has_excess else 1, 1, ylabel="objective")
    for curve in curves:
        _plot_by_iteration(left, curve)
    labels = list(labelled)
    if len(curves) == 1 and hasattr(history, "penalty_A"):
        for part, dashes in _SPLIT_DASHES.items():
            _plot_by_iteration(left, getattr(history, part), dashes)
            labels.append(part.replace("_", " on "))
    _legend(left, left.lines, labels)
    _logarithmic_if_wide(left)
    if has_excess:
        reference = "lowest seen" if optimum is None else "optimum"
        right = figure.add_subplot(1, 2, 2, ylabel=f"objective / {reference} − 1", yscale="log")
        for excess in excesses:
            _plot_by_iteration(right, np.where(excess > EPSILON, excess, np.nan))
    return figure


def path(solutions: Sequence[Any], penalties: Any = None, *, figure: Figure | None = None) -> Figure:
    """The size of each term, and the share of it in use, along the result of `solve_path`.

    Parameters
    ----------
    solutions : list of solutions
    penalties : array, optional
        Each solution's place on the axis. By default that is the first strength that varies or, failing one
        (a SPLIT solution does not carry its penalties), the solution's number.
    figure : Figure, optional

    Returns
    -------
    Figure
    """
    if not isinstance(solutions, Sequence) or not solutions:
        raise ValueError("solutions must be a list of at least one solution, as solve_path returns")
    solutions = [
        _solution(f"solutions[{index}]", each, ("coefficients",)) for index, each in enumerate(solutions)
    ]
    norms, shares = map(pd.DataFrame, zip(*map(_measures, solutions), strict=True))
    if norms.isna().any(axis=None):
        raise ValueError("solutions must all have the same terms")
    title, places = _places(solutions, penalties)
    figure = _prepared(figure, 10, 4)
    left, right = figure.subplots(1, 2, sharex=True)
    for axes, table in ((left, norms), (right, shares)):
        axes.plot(table.set_axis(places).sort_index(kind="stable"), marker=".")
        _label(axes.xaxis, _short(title))
    _legend(left, left.lines, norms.columns)
    left.set(ylabel="Frobenius norm")
    right.set(ylabel="share that is not zero", ylim=(-0.03, 1.03))
    if title == "solution":
        left.locator_params("x", integer=True)
    elif places.min() > 0:
        left.set_xscale("log")
    return figure


def cross_validation(estimator: Any, *, figure: Figure | None = None) -> Figure:
    """Each model's held-out loss, ± one standard deviation, against its penalty. A star marks the lowest.

    Parameters
    ----------
    estimator : fitted estimator
        One that chose its own penalties, so that it has `cv_results_`.
    figure : Figure, optional

    Returns
    -------
    Figure
    """
    results = pd.DataFrame(getattr(estimator, "cv_results_", None))
    needed = ("model", "penalty", "mean_loss", "std_loss")
    if results.empty or not set(needed).issubset(results):
        raise ValueError(
            f"estimator must have been fitted with a search, so that its cv_results_ has {', '.join(needed)}"
        )
    figure = _prepared(figure, 6.5, 4)
    axes = figure.subplots()
    handles = {}
    for model, rows in results.sort_values("penalty").groupby("model", sort=False, observed=True):
        handles[model] = axes.errorbar(
            "penalty", "mean_loss", "std_loss", data=rows, marker="o", markersize=4, elinewidth=0.7
        )
    best = results.nsmallest(1, "mean_loss")
    (star,) = axes.plot("penalty", "mean_loss", "k*", data=best, markersize=18, fillstyle="none", zorder=3)
    _legend(axes, [*handles.values(), star], [*handles, "lowest loss"])
    axes.set(xscale="log", xlabel="penalty", ylabel="held-out loss")
    if len(results) == 1:
        axes.set_title("One candidate: no search was needed")
    _logarithmic_if_wide(axes)
    return figure


# What is drawn


def _unwrapped(value: Any, *attributes: str) -> Any:
    """Follow each of these attributes in turn, where there is one."""
    for attribute in attributes:
        value = getattr(value, attribute, value)
    return value


def _solution(name: str, given: Any, parts: Sequence[str]) -> Any:
    """`given`, or a fitted estimator's solution, provided that it has these parts."""
    solution = getattr(given, "solution_", given)
    if not all(hasattr(solution, part) for part in parts):
        raise ValueError(
            f"{name} must be a solution with {', '.join(parts)}, or an estimator that has been fitted to "
            f"one, not this {type(given).__name__}"
        )
    return solution


def _matrices(model: Any, parts: Any) -> dict[str, Array]:
    """These attributes of a model. A vector becomes a column."""
    return {part: np.c_[getattr(model, part)] for part in parts}


def _term_weights(argument: str, model: Any) -> dict[str, Array]:
    """Each term's weights, with a row for every feature."""
    model = _unwrapped(model, "solution_")
    if hasattr(model, "on_features"):
        return {name: model.on_features(name) for name in model.coefficients}
    return _matrices(_solution(argument, model, list(_PAPER_TITLES)), _PAPER_TITLES)


def _groups(title: str, grouping: Any) -> _Side:
    """The axis of a term's groups. Lines separate the groups of its first column, if it has several."""
    if not grouping.keys:
        return _Side("all rows", [""])
    first, *others = grouping.keys
    return _Side(title, grouping.labels, np.flatnonzero(first[1:] != first[:-1]) + 1 if others else ())


def _features(model: Any, names: Any, n_features: int) -> _Side:
    """The axis of the features, under the names given or else the model's own."""
    if names is None:
        names = getattr(model, "feature_labels_", getattr(_unwrapped(model, "problem"), "column_names", None))
        if names is None:
            return _Side("feature")
        if len(names) == n_features - 1:  # SPLIT's logistic intercept is a view of its own
            names = [*names, "(intercept)"]
    names = list(names)
    if len(names) != n_features:
        raise ValueError(f"feature_names has {len(names)} entries, but the model has {n_features} features")
    return _Side("feature", names)


def _measures(solution: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """By label: each term's norm, and the share in use of whatever its penalty can set to zero."""
    if isinstance(solution, Solution):
        parts = []
        for name, W in solution.coefficients.items():
            penalty = solution.problem.terms[name].penalty
            sizes = penalty.summands(W) if isinstance(penalty, SumOfNorms) else W
            parts.append((_PAPER_PARTS.get(name, name) if hasattr(solution, "theta") else name, W, sizes))
    else:
        A, B, H = solution.A, solution.B, solution.H
        parts = [("entries of A", A, A), ("entries of B", B, B), ("rows of H", H, H.any(axis=1))]
    norms = {label: np.linalg.norm(W) for label, W, _ in parts}
    return norms, {label: np.mean(sizes != 0) for label, _, sizes in parts}


def _places(solutions: Sequence[Any], penalties: Any) -> tuple[str, Array]:
    if penalties is not None:
        places = float_array("penalties", penalties, 1)
        if len(places) != len(solutions):
            raise ValueError(f"penalties has {len(places)} entries, but there are {len(solutions)} solutions")
        return "penalty", places
    if isinstance(first := solutions[0], Solution):
        for place, name in enumerate(first.problem.strengths, 1):
            values = np.array([solution.problem.terms[name].strength for solution in solutions])
            if np.isfinite(values).all() and np.ptp(values):
                return f"λ{place}" if hasattr(first, "theta") else f"strength of {name}", values
    return "solution", np.arange(len(solutions), dtype=np.float64)


# How it is drawn


class _NotebookFigure(Figure):
    """A figure that a notebook can show although pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def _prepared(figure: Figure | None, width: float, height: float) -> Figure:
    """The caller's figure, or a new one of this size in inches."""
    if figure is None:
        return _NotebookFigure((width, height), layout="constrained")
    if figure.figure.get_layout_engine() is None:
        figure.figure.set_layout_engine("constrained")
    return figure


def _heat_maps(
    figure: Figure | None, inches: float, panels: list[_Panel], models: list[dict[str, Array]]
) -> Figure:
    """The panels side by side. Of two models the first is the truth, which is drawn above."""
    n_named = min(len(panels[0].down.names or ()), _MOST_CELLS)
    figure = _prepared(figure, inches, 1.5 + max(2.5, _INCHES_PER_NAME * n_named) * len(models))
    widths = [panel.width for panel in panels]
    grid = figure.subplots(len(models), len(panels), width_ratios=widths, squeeze=False)
    for column, panel in zip(grid.T, panels, strict=True):
        matrices = [model[panel.part] for model in models]
        if matrices[0].shape != matrices[-1].shape:
            raise ValueError(f"truth does not fit the solution: their {panel.title} differ in shape")
        words = ("true ", "fitted ") if len(models) > 1 else ("",)
        for axes, word, matrix in zip(column, words, matrices, strict=True):
            _heat_map(axes, panel, matrix, np.abs(matrices if panel.shares_scale else matrix).max() or 1.0)
            axes.set_title(_short(word + panel.title), **_LITERAL)
    return figure


def _heat_map(axes: Axes, panel: _Panel, matrix: Array, limit: float) -> None:
    height, width = matrix.shape
    image = axes.imshow(
        np.ma.masked_equal(_thinned(_thinned(matrix).T).T, 0.0),
        cmap=_COLOURS,
        vmin=-limit,
        vmax=limit,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, width - 0.5, height - 0.5, -0.5),
    )
    axes.figure.colorbar(image, aspect=40, fraction=0.2 if width == 1 else 0.08, pad=0.02)
    axes.locator_params(nbins=6, integer=True, min_n_ticks=1)
    for side, axis, most in ((panel.across, axes.xaxis, 16), (panel.down, axes.yaxis, _MOST_CELLS)):
        _label(axis, _short(side.title), side.names, most)
        if len(side.starts) < _MOST_MARKS:
            axis.set_ticks(np.subtract(side.starts, 0.5), minor=True)
    axes.grid(which="minor", color="black", linewidth=0.6)


def _thinned(matrix: Array) -> Array:
    """Runs of rows, each reduced to its entry of largest size: resampling would lose a lone deviant."""
    if len(matrix) <= _MOST_CELLS:
        return matrix
    starts = np.arange(_MOST_CELLS) * len(matrix) // _MOST_CELLS
    highest, lowest = np.maximum.reduceat(matrix, starts), np.minimum.reduceat(matrix, starts)
    return np.where(highest >= -lowest, highest, lowest)


def _plot_by_iteration(axes: Axes, curve: Array, dashes: str = "-") -> None:
    axes.plot(curve, linestyle=dashes, marker="." if len(curve) <= _MOST_MARKS else "")
    axes.set_xlabel("iteration")
    axes.locator_params("x", nbins=6, integer=True)


def _logarithmic_if_wide(axes: Axes) -> None:
    if axes.dataLim.ymax > _WIDE_RATIO * axes.dataLim.minposy:
        axes.set_yscale("log")


def _label(axis: Axis, title: str, names: Sequence[Any] | None = None, most: int = 0) -> None:
    """Give an axis its title and, at the positions 0, 1, …, at most `most` of these names, evenly spaced."""
    axis.set_label_text(title, **_LITERAL)
    if names is not None:
        positions = np.linspace(0, len(names) - 1, min(len(names), most)).round().astype(int)
        labels = [_short(names[position]) for position in positions]
        is_crowded = isinstance(axis, XAxis) and max(map(len, labels)) * len(labels) > 1.5 * most
        axis.set_ticks(positions, labels, rotation=90 * is_crowded, **_LITERAL)


def _legend(axes: Axes, handles: Sequence[Any], labels: Sequence[Any]) -> None:
    """A legend of these labels. They are set afterwards, since matplotlib may drop one like `_a`."""
    for text, label in zip(axes.legend(handles, ["-"] * len(labels)).get_texts(), labels, strict=True):
        text.set(text=_short(label), **_LITERAL)


def _short(label: Any) -> str:
    """One line that cannot crowd out the picture."""
    text = printable(", ".join(map(str, label)) if isinstance(label, tuple) else label).replace("\n", " ")
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
