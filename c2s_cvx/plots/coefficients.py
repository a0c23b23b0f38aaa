"""Heat maps of a model's coefficients. Exact zeros are grey, so a support can be read off."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from c2s_cvx._support.validation import Array
from c2s_cvx.plots.canvas import name_ticks, prepare, solution_of
from c2s_cvx.split.similarity import match_topics

_COLOURS = colormaps["RdBu_r"].with_extremes(bad="0.78")
_MOST_CELLS = 250  # along one side: fewer than a large panel has pixels


class _Side(NamedTuple):
    """One axis of a heat map: its title, its tick names, and the positions at which a new group starts."""

    title: str
    names: Sequence[Any] | None = None
    starts: Sequence[int] = ()


def blocks(
    solution: Any,
    feature_names: Sequence[Any] | None = None,
    *,
    truth: Any = None,
    figure: Figure | None = None,
) -> Figure:
    """θ, P and U of a hierarchical solution or fitted estimator, each on its own colour scale.

    `truth`, anything with `theta`, `P` and `U`, is drawn above on the same scales. Where there are too
    many tasks or features to draw, a cell shows the largest entry that it covers.
    """
    fitted = solution_of("solution", solution, ("theta", "P", "U"))
    features = _Side("feature", _feature_names(solution, feature_names, len(fitted.theta)))
    attributes, tasks = _Side("attribute"), _Side("task")
    if (problem := getattr(fitted, "problem", None)) is not None:
        attributes = _Side("attribute", problem.attributes)
        users = [user for _, user in problem.tasks] if problem.n_tasks <= 30 else None
        tasks = _Side("user, by attribute" if users else "task, by attribute", users, problem.first_tasks[1:])
    models = {"": fitted}
    if truth is not None:
        models = {"true ": solution_of("truth", truth, ("theta", "P", "U")), "fitted ": fitted}
    figure = prepare(figure, 11, 1.5 + 3 * len(models))
    grid = figure.subplots(len(models), 3, width_ratios=(1, 3, 8), squeeze=False)
    panels = (("theta", "θ", _Side("shared", [""])), ("P", "P", attributes), ("U", "U", tasks))
    for column, (part, symbol, side) in zip(grid.T, panels, strict=True):
        matrices = {word + symbol: np.c_[getattr(model, part)] for word, model in models.items()}
        _draw(figure, column, matrices, features if part == "theta" else None, side, same_scale=True)
    return figure


def factors(
    solution: Any,
    feature_names: Sequence[Any] | None = None,
    *,
    truth: Any = None,
    figure: Figure | None = None,
) -> Figure:
    """A, B, W, H and Θ of a SPLIT solution or fitted estimator. Lines separate the views.

    `truth`, a model with the same parts, is drawn above, and the topics are put in its order and sign.
    Only Θ shares its colour scale with the truth: the penalties decide how the factors divide it.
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
    features, topics, tasks = _Side("feature", None, views), _Side("topic"), _Side("task")
    sides = ((named, topics), (_Side("view"), topics), (features, topics), (topics, tasks), (features, tasks))
    figure = prepare(figure, 13, 1.5 + 3 * len(models))
    grid = figure.subplots(len(models), 5, width_ratios=(1, 1, 1, 1.4, 1.4), squeeze=False)
    for column, part, symbol, side in zip(
        grid.T, parts, ("A", "B", "W = A ∘ B", "H", "Θ = WH"), sides, strict=True
    ):
        matrices = {word + symbol: model[part] for word, model in models.items()}
        _draw(figure, column, matrices, *side, same_scale=part == "Theta")
    return figure


def _feature_names(given: Any, names: Any, n_features: int) -> Sequence[Any] | None:
    if names is None:
        names = getattr(given, "feature_labels_", None)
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
        axes.set(title=title, xlabel=across.title, ylabel=down.title if down else "", yticks=[])
        name_ticks(axes.xaxis, width, across.names, 30 if across.title.startswith("user") else 10)
        if down:
            name_ticks(axes.yaxis, height, down.names, 20)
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
