"""What every plot shares: the figure, and users' text drawn as text."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from c2s_cvx._support.text import printable

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

_LONGEST_LABEL = 40


class _NotebookFigure(Figure):
    """A figure that a notebook can show although pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def prepare(figure: Figure | None, width: float, height: float) -> Figure:
    """The caller's figure, or a new one of this size in inches."""
    if figure is None:
        return _NotebookFigure((width, height), layout="constrained")
    if figure.figure.get_layout_engine() is None:
        figure.figure.set_layout_engine("constrained")
    return figure


def solution_of(name: str, given: Any, parts: Sequence[str]) -> Any:
    """`given`, or a fitted estimator's solution, provided that it has these parts."""
    solution = getattr(given, "solution_", given)
    if not all(hasattr(solution, part) for part in parts):
        raise ValueError(
            f"{name} must be a solution with {', '.join(parts)}, or an estimator that has been fitted to "
            f"one, not this {type(given).__name__}"
        )
    return solution


def short(label: Any) -> str:
    """One line that cannot crowd out the picture."""
    text = printable(", ".join(map(str, label)) if isinstance(label, tuple) else label).replace("\n", " ")
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def name_ticks(axis: Axis, size: int, names: Sequence[Any] | None, most: int) -> None:
    """Label at most `most` of the positions 0 … size − 1, by name or else by number."""
    if names is None:
        numbers = MaxNLocator(min(most, 6), integer=True, min_n_ticks=1).tick_values(0, size - 1)
        positions = sorted({round(number) for number in numbers if 0 <= number < size} | {0})
        axis.set_ticks(positions, [f"{position:,}" for position in positions])
        return
    positions = np.linspace(0, size - 1, min(size, most)).round().astype(int).tolist()
    labels = [short(names[position]) for position in positions]
    upright = isinstance(axis, XAxis) and max(map(len, labels)) * len(labels) > 1.5 * most
    axis.set_ticks(positions, labels, rotation=90 * upright, **LITERAL)


def legend(axes: Axes, handles: Sequence[Any], labels: Sequence[Any]) -> None:
    """A legend of these labels. They are set afterwards, since matplotlib may drop one like `_a`."""
    for text, label in zip(axes.legend(handles, ["-"] * len(labels)).get_texts(), labels, strict=True):
        text.set(text=short(label), **LITERAL)
