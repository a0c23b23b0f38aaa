"""Line plots: convergence, a path of penalties, and cross-validation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from c2s_cvx._support.validation import EPSILON, Array, float_array, number
from c2s_cvx.convex.solution import Solution
from c2s_cvx.penalties import SumOfNorms
from c2s_cvx.plots.canvas import LITERAL, legend, prepare, short, solution_of

_PAPER_PARTS = {"theta": "entries of θ", "P": "rows of P", "U": "columns of U"}
_TERMS = {
    "loss": "loss",
    "penalty_A": "penalty on A",
    "penalty_B": "penalty on B",
    "penalty_H": "penalty on H",
}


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
    solutions = {label: getattr(run, "solution_", run) for label, run in labelled.items()}
    histories = {label: getattr(run, "history", run) for label, run in solutions.items()}
    curves = {
        label: float_array(
            f"runs[{label!r}]" if runs is labelled else "runs", getattr(run, "objective", run), 1
        )
        for label, run in histories.items()
    }
    if not curves or not all(map(len, curves.values())):
        raise ValueError("runs must hold at least one run, each with at least one objective")
    lowest = min(map(np.min, curves.values())) if optimum is None else number("optimum", optimum, zero=True)
    excesses = [(curve - lowest) / (lowest or 1.0) for curve in curves.values()]
    panels = 1 + any((excess > EPSILON).any() for excess in excesses)
    figure = prepare(figure, 5 * panels, 4)
    left, *rest = figure.subplots(1, panels, squeeze=False)[0]
    for right in rest:
        for excess in excesses:
            right.plot(np.where(excess > EPSILON, excess, np.nan), marker=_marker(excess))
        right.set(ylabel=f"objective / {'lowest seen' if optimum is None else 'optimum'} − 1", yscale="log")
    first, *others = histories.values()
    if not others:
        curves |= {label: getattr(first, term) for term, label in _TERMS.items() if hasattr(first, term)}
    for index, curve in enumerate(curves.values()):  # two terms can coincide, so their dashes differ
        style = "-" if index < len(histories) else ("--", "-.", ":")[index % 3]
        left.plot(curve, linestyle=style, marker=_marker(curve))
    legend(left, left.lines, list(curves))
    _logarithmic_if_wide(left, np.concatenate(list(curves.values())))
    left.set_ylabel("objective")
    for axes in (left, *rest):
        axes.set_xlabel("iteration")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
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
        solution_of(f"solutions[{index}]", each, ("coefficients",)) for index, each in enumerate(solutions)
    ]
    parts = [_parts(solution) for solution in solutions]
    if any(each.keys() != parts[0].keys() for each in parts):
        raise ValueError("solutions must all have the same terms")
    title, places = _places(solutions, penalties)
    order = np.argsort(places, kind="stable")
    figure = prepare(figure, 10, 4)
    left, right = figure.subplots(1, 2, sharex=True)
    for name in parts[0]:
        weights, sizes = zip(*(parts[index][name] for index in order), strict=True)
        left.plot(places[order], [np.linalg.norm(each) for each in weights], marker=".")
        right.plot(places[order], [np.mean(each != 0) for each in sizes], marker=".")
    legend(left, left.lines, list(parts[0]))
    left.set(ylabel="Frobenius norm")
    right.set(ylabel="share that is not zero", ylim=(-0.03, 1.03))
    for axes in (left, right):
        axes.set_xlabel(short(title), **LITERAL)
    if title == "solution":
        left.xaxis.set_major_locator(MaxNLocator(integer=True))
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
    results = getattr(estimator, "cv_results_", None)
    needed = ("model", "penalty", "mean_loss", "std_loss")
    if results is None or not all(column in results for column in needed) or not len(results["model"]):
        raise ValueError(
            f"estimator must have been fitted with a search, so that its cv_results_ has {', '.join(needed)}"
        )
    figure = prepare(figure, 6.5, 4)
    axes, handles = figure.subplots(), {}
    for model, rows in results.sort_values("penalty").groupby("model", sort=False, observed=True):
        handles[model] = axes.errorbar(
            rows["penalty"], rows["mean_loss"], rows["std_loss"], marker="o", markersize=4, elinewidth=0.7
        )
    best = results.sort_values("mean_loss").iloc[0]
    (star,) = axes.plot(best["penalty"], best["mean_loss"], "k*", markersize=18, fillstyle="none", zorder=3)
    legend(axes, [*handles.values(), star], [*handles, "lowest loss"])
    axes.set(xscale="log", xlabel="penalty", ylabel="held-out loss")
    if len(results) == 1:
        axes.set_title("One candidate: no search was needed")
    _logarithmic_if_wide(axes, results["mean_loss"].to_numpy(float))
    return figure


def _parts(solution: Any) -> dict[str, tuple[Array, Array]]:
    """By label, each term's weights and the size of everything that its penalty can set to zero."""
    if not isinstance(solution, Solution):
        return {
            "entries of A": (solution.A, solution.A),
            "entries of B": (solution.B, solution.B),
            "rows of H": (solution.H, np.linalg.norm(solution.H, axis=1)),
        }
    parts = {}
    for name, W in solution.coefficients.items():
        penalty = solution.problem.terms[name].penalty
        sizes = penalty.summands(W) if isinstance(penalty, SumOfNorms) else W
        parts[_PAPER_PARTS.get(name, name) if hasattr(solution, "theta") else name] = W, sizes
    return parts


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


def _marker(curve: Array) -> str:
    return "." if len(curve) <= 30 else ""


def _logarithmic_if_wide(axes: Axes, values: Array) -> None:
    positive = values[values > 0]
    if len(positive) and positive.max() > 30 * positive.min():
        axes.set_yscale("log")
