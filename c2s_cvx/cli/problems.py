"""The problem that `c2s-cvx solve` was asked for, with what to say about it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from c2s_cvx import datasets, files
from c2s_cvx._support.validation import float_array
from c2s_cvx.convex.hierarchical import HierarchicalProblem, Lambdas
from c2s_cvx.convex.suggestion import suggest_lambdas
from c2s_cvx.files import layout
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.start import penalty_scale
from c2s_cvx.tables.standardisation import Standardisation

if TYPE_CHECKING:
    from c2s_cvx.cli.labelled import Labelled

ARRAY_SUFFIXES = (".npz", ".mat")


@dataclass
class Setup:
    """A problem, lines of text about it, and the same facts for JSON."""

    problem: Any
    notes: list[str]
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def is_split(self) -> bool:
        return isinstance(self.problem, SplitProblem)

    @property
    def methods(self) -> list[str]:
        if not self.is_split:
            return ["fast", "cvxpy", "apg"]
        return ["cvxpy"] if self.problem.loss == "hinge" else ["fast", "cvxpy"]

    @property
    def blocks(self) -> str:
        return "A, B, H" if self.is_split else "theta, rows of P, users"

    def write(self, path: Path, solution: Any) -> None:
        """The answer as arrays, or as a table with a row of weights per block and id."""
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return files.save_answer(path, solution)
        import pandas as pd

        from c2s_cvx.tables.writing import write_table

        if self.is_split:
            ids, weights = pd.DataFrame({"task": range(self.problem.n_tasks)}), solution.Theta.T
        else:
            problem = self.problem
            owners = [
                ("theta", None, None),
                *(("P", name, None) for name in problem.attributes),
                *(("U", *task) for task in problem.tasks),
            ]
            ids, weights = (
                pd.DataFrame(owners, columns=["block", "attribute", "user"], dtype=object),
                np.vstack([solution.theta, solution.P.T, solution.U.T]),
            )
        write_table(
            path, pd.concat([ids, pd.DataFrame(weights + 0.0, columns=self.facts.get("features"))], axis=1)
        )


def holds_views(path: Path) -> bool:
    """Whether an array file is SPLIT's."""
    return bool(files.read_arrays(path, {"view_sizes"}))


def hierarchical(path: Path | None, lambdas: Lambdas | None, loss: str | None) -> Setup:
    """A saved problem, or the paper's simulation."""
    if path is None:
        data = datasets.paper_simulation()
        problem = data.problem((1, 1, 1)).replace(
            y=np.sign(data.y) if loss == "logistic" else data.y, loss=loss or "squared"
        )
        return _penalised(Setup(problem, ["Data: the simulation of Yang et al. (2018), seed 0"]), lambdas)
    problem = files.load_problem(path)
    if not isinstance(problem, HierarchicalProblem):
        raise ValueError(f"{path} holds a SPLIT problem; pass --model split")
    return _penalised(
        Setup(problem.replace(loss=loss or problem.loss), [f"Data: {path}"]), lambdas or problem.lambdas
    )


def from_table(
    table: "Labelled",
    attribute: str | None,
    user: str | None,
    intercept: bool,
    lambdas: Lambdas | None,
    loss: str | None,
) -> Setup:
    """A table's columns as they are, unscaled, with indicators for text."""
    from c2s_cvx._support.labels import two_classes
    from c2s_cvx.tables import columns
    from c2s_cvx.tables.encoding import Encoding
    from c2s_cvx.tables.labels import as_ids

    if attribute is None or user is None:
        raise ValueError(
            "--attribute and --user must name the columns of ids. `c2s-cvx fit` can do without either"
        )
    encoding = Encoding.learn(table.frame, table.features, [attribute, user], table.target.to_numpy())
    skipped = encoding.names(columns.Kind.LEFT_OUT)
    encoding = encoding.without(skipped)
    X, labels = encoding.design(table.frame, intercept), encoding.labels
    notes = [f"Features: {', '.join(labels) or 'none'}"]
    if skipped:
        notes.append(
            f"Left out as the target, row numbers or ids: {', '.join(skipped)}. --features can name them"
        )
    constant = [
        label
        for label, column in zip(labels, X.T, strict=False)
        if column[0] and (column[:9] == column[0]).all() and (column == column[0]).all()
    ]
    if intercept and constant:
        X, intercept = X[:, :-1], False
    notes.append(
        "Intercept: added"
        if intercept
        else f"Intercept: not added{f', as {constant[0]} is constant' if constant else ''}"
    )
    if loss == "logistic":
        classes, y = two_classes(f"column {table.target.name!r}", table.classes())
        notes.append(f"Labels: {classes[0]} is -1 and {classes[1]} is +1")
    else:
        y = columns.as_numbers(table.target)
    attributes, users = (
        np.array(names, dtype=object)[codes]
        for names, codes in (as_ids(table.frame[name]) for name in (attribute, user))
    )
    problem = HierarchicalProblem(
        X, y, attributes, users, (1, 1, 1), sample_weight=table.weights, loss=loss or "squared"
    )
    facts = {"features": labels + ["(intercept)"] * intercept, "intercept": intercept, "left_out": skipped}
    return _penalised(Setup(problem, notes, facts), lambdas)


def _penalised(setup: Setup, lambdas: Lambdas | None) -> Setup:
    # Rounded, so that passing the printed values back gives the same problem.
    chosen = lambdas or [float(f"{value:.4g}") for value in suggest_lambdas(setup.problem)]
    setup.problem = problem = setup.problem.replace(lambdas=chosen)
    sizes = {
        "rows": problem.n_rows,
        "n_features": problem.n_features,
        "attributes": problem.n_attributes,
        "tasks": problem.n_tasks,
    }
    counts = (f"{size:,} {name.removeprefix('n_')}" for name, size in sizes.items())
    setup.notes.append(f"Problem: {', '.join(counts)}, {problem.loss} loss")
    setup.notes.append(
        f"Lambdas: {' '.join(f'{value:.10g}' for value in chosen)}"
        + ("" if lambdas else " (chosen to keep the blocks in play)")
    )
    setup.facts = {"model": "hierarchical", "loss": problem.loss, "lambdas": chosen, **sizes, **setup.facts}
    return setup


def split(
    path: Path | None,
    penalties: Lambdas | None,
    loss: str | None,
    topics: int | None,
    p: int | None,
    q: int | None,
    standardize: bool,
) -> Setup:
    """A saved SPLIT problem, a multi-view data set (X, Y, view_sizes), or the planted data."""
    given: dict[str, Any] = {
        name: value for name, value in (("loss", loss), ("n_topics", topics), ("p", p), ("q", q)) if value
    }
    if path is None:
        data, notes = (
            datasets.planted_split(),
            ["Data: planted topics, like the supplement's case study, seed 0"],
        )
        base = data.problem(**given)
    elif files.read_arrays(path, {"lambda1"}):
        base, notes = files.load_problem(path), [f"Data: {path}"]
        if not isinstance(base, SplitProblem):
            raise ValueError(f"{path} holds a subproblem; `c2s-cvx check` takes those")
    else:
        with layout.reading(path, ("X", "Y", "view_sizes")) as variables:
            X, Y, view_sizes = variables.require("a multi-view data set", "X", "Y", "view_sizes")
            X, notes = float_array("X", X, 2), [f"Data: {path}{', columns standardised' * standardize}"]
            Y = layout.oriented(Y, (len(X), 1))
            if standardize:
                X = Standardisation.learn(X).apply(X)
            base = SplitProblem(X, Y, view_sizes, n_topics=min(Y.shape[-1], 10), p=p or 1, q=q or 2)
        # Well below the penalty at which the model vanishes, and rounded so that it prints in full.
        each = base.with_combined_penalty(0.01 * penalty_scale(base) or 1.0).eta
        base = base.with_penalties(*[float(f"{each:.3g}")] * 3)
    kept = {name: getattr(base, name) for name in ("n_topics", "lambda1", "lambda2", "eta", "p", "q", "loss")}
    shared, ys = base.rows.shared, base.ys
    problem = SplitProblem(
        base.Xs[0] if shared else base.Xs,
        np.column_stack(ys) if shared else ys,
        base.view_sizes,
        **kept | given,
    )
    if penalties:
        problem = problem.with_penalties(*penalties)
    facts = {
        "model": "split",
        "tasks": problem.n_tasks,
        "view_sizes": problem.view_sizes,
        **{name: getattr(problem, name) for name in kept},
    }
    return Setup(problem, [*notes, f"Problem: {problem}"], facts)
