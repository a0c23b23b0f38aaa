"""Mistakes in the loss, and in which rows it counts."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import Huber
from c2s_cvx.testing.cases.paper import group_name
from c2s_cvx.testing.verdicts.mistakes.mistake import Mistake, changed_terms, grouped_terms


def loss_factors(rows: float, tasks: int) -> Iterator[tuple[str, str, float]]:
    """The usual constants in front of the loss, each with the factor that it puts on every penalty."""
    yield "half loss", "the loss has a factor of 1/2", 2.0
    yield "mean loss", "the loss is averaged over the rows", rows
    yield "half mean loss", "the loss is divided by twice the number of rows, as in scikit-learn", 2.0 * rows
    yield "loss over tasks", "the loss is divided by the number of tasks", tasks
    yield "double loss", "the loss counts twice, so that it fits half the penalties", 0.5


def constant_factors(problem: Problem) -> Iterator[Mistake]:
    """A constant in front of the loss."""
    weights = problem.weighted(np.ones(problem.n_rows))
    tasks = max(term.shape[1] for term in problem.terms.values())
    has_ridge = any(term.has_ridge for term in problem.terms.values())
    for rows in dict.fromkeys((problem.n_rows, float(weights.sum()))):
        for cause, description, factor in loss_factors(rows, tasks):
            strengths = {name: factor * strength for name, strength in problem.strengths.items()}
            other = problem.replace(sample_weight=weights / factor)
            yield Mistake(cause, f"if {description}", other, strengths=None if has_ridge else strengths)


def other_rows(problem: Problem) -> Iterator[Mistake]:
    """Rows that get the wrong weight or the wrong group."""
    weights = problem.weighted(np.ones(problem.n_rows))

    def reweighted(cause: str, description: str, sample_weight: np.ndarray) -> Mistake:
        return Mistake(cause, f"if {description}", problem.replace(sample_weight=sample_weight))

    finest_first = sorted(grouped_terms(problem), key=lambda name: -problem.terms[name].shape[1])
    groupings: dict[Grouping, str] = {}
    for name in finest_first:
        groupings.setdefault(problem.terms[name].grouping, group_name(problem, name))
    for grouping, group in groupings.items():
        sizes = grouping.sizes[grouping.index]
        for half, count in product((1, 2), (1, grouping.count)):
            description = f"the loss is averaged within each {group}" + (count > 1) * f", then over {group}s"
            description += (half > 1) * ", with a factor of 1/2"
            yield reweighted(f"mean per {group}", description, weights / (half * count * sizes))
        if sizes.min() == 1 and (kept := weights * (sizes > 1)).any():
            yield reweighted(f"one-row {group}s dropped", f"{group}s of one row are left out", kept)
    if any((np.diff(grouping.index) < 0).any() for grouping in groupings):
        order = np.lexsort([grouping.index for grouping in groupings])
        in_order = {
            name: {"grouping": Grouping(term.grouping.index[order], term.grouping.keys)}
            for name, term in problem.terms.items()
        }
        clause = f"if the rows are taken to be sorted by {next(iter(groupings.values()))}, which they are not"
        yield from changed_terms("rows assumed sorted", clause, problem, in_order)
    if problem.sample_weight is not None:
        for verb, power in (("ignored", 0), ("squared", 2), ("square-rooted", 0.5)):
            yield reweighted(f"weights {verb}", f"the sample weights are {verb}", weights**power)
        yield reweighted(
            "weights normalised", "the sample weights are scaled to a mean of 1", weights / weights.mean()
        )


def other_losses(problem: Problem) -> Iterator[Mistake]:
    """Another loss, or other targets."""
    loss = problem.loss_function
    if loss.of_residual:
        yield Mistake("centred y", "if y is centred first", problem.replace(y=problem.y - problem.y.mean()))
    if not loss.quadratic:
        yield Mistake("other loss", "if the loss is squared", problem.replace(loss="squared"))
    if isinstance(loss, Huber):
        for verb, factor in (("halved", 0.5), ("doubled", 2.0)):
            other = problem.replace(loss=Huber(factor * loss.threshold))
            yield Mistake(f"threshold {verb}", f"if the Huber threshold is {verb}", other)
