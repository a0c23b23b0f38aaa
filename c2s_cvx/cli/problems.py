"""The problem that `c2s-cvx solve` was asked for, from a file or a simulation, and how it is presented."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import c2s_cvx as c2s
from c2s_cvx._support.validation import float_array
from c2s_cvx.cli import options
from c2s_cvx.cli.output import fields_of
from c2s_cvx.losses import Huber, Loss, SmoothLoss, as_loss

if TYPE_CHECKING:
    from c2s_cvx.cli.solve import Changes

_DEFAULT_TOPICS = 10  # or one per task, if there are fewer
_DEFAULT_SHARE = 0.01  # of the penalty at which SPLIT's model vanishes


@dataclass
class Setup(ABC):
    """A problem, lines of text about it, the same facts for JSON, and what `nonzeros` counts."""

    problem: Any
    notes: list[str]
    facts: dict[str, Any]
    counted: str

    smooth_methods: ClassVar[list[str]] = ["fast", "cvxpy", "apg"]

    def methods(self) -> list[str]:
        """The methods that can solve the problem, the default first."""
        return self.smooth_methods if isinstance(self.problem.loss_function, SmoothLoss) else ["cvxpy"]

    @abstractmethod
    def nonzeros(self, solution: Any) -> Any:
        """How much of each part of the answer is in use."""

    @abstractmethod
    def table(self, solution: Any) -> Any:
        """The answer as a data frame."""


class TermsSetup(Setup):
    """Any `Problem`. Its table has a row for each weight that is not zero, since X may be very wide."""

    def nonzeros(self, solution: Any) -> Any:
        return [np.count_nonzero(weights) for weights in solution.coefficients.values()]

    def table(self, solution: Any) -> Any:
        import pandas as pd

        depth = max(len(term.grouping.keys) for term in self.problem.terms.values())
        label_columns = [f"group{place + 1}" if place else "group" for place in range(depth)]
        feature_names = np.array(self.problem.column_names or range(self.problem.n_features), dtype=object)
        parts = []
        for name, term in self.problem.terms.items():
            weights = solution.coefficients[name].T
            groups, features = np.nonzero(weights)
            part = {"term": name} | dict.fromkeys(label_columns)
            part |= zip(
                label_columns, (key[groups].astype(object) for key in term.grouping.keys), strict=False
            )
            part |= {"feature": feature_names[term.columns[features]], "weight": weights[groups, features]}
            parts.append(pd.DataFrame(part, dtype=object))
        return pd.concat(parts).astype({"weight": float})


class HierarchicalSetup(Setup):
    """A `HierarchicalProblem`. Its table has a row of weights for each term and id."""

    def nonzeros(self, solution: Any) -> Any:
        return solution.nonzeros

    def table(self, solution: Any) -> Any:
        owners = [
            (name, *(key[group] for key in term.grouping.keys))
            for name, term in self.problem.terms.items()
            for group in range(term.grouping.count)
        ]
        weights = np.hstack(list(solution.coefficients.values())).T
        return _wide_table(owners, ["block", "attribute", "user"], weights, self.facts.get("features"))


class SplitSetup(Setup):
    """A `SplitProblem`. Its table has a row of weights for each task."""

    smooth_methods: ClassVar[list[str]] = ["fast", "cvxpy"]

    def nonzeros(self, solution: Any) -> Any:
        return [np.count_nonzero(factor) for factor in (solution.A, solution.B, solution.H)]

    def table(self, solution: Any) -> Any:
        return _wide_table(range(self.problem.n_tasks), ["task"], solution.Theta.T, None)


def _wide_table(owners: Any, id_columns: list[str], weights: np.ndarray, features: list[str] | None) -> Any:
    import pandas as pd

    ids = pd.DataFrame(owners, columns=id_columns, dtype=object)
    return pd.concat([ids, pd.DataFrame(weights + 0.0, columns=features)], axis=1)  # + 0.0 turns -0 into 0


def _loss(changes: "Changes", saved: Loss | str = "squared") -> Loss:
    """The loss to use. Naming the saved one keeps its threshold."""
    loss = as_loss(saved)
    if changes.loss not in (None, loss.name):
        loss = as_loss(changes.loss)
    if changes.threshold is None:
        return loss
    options.refuse(f"to the {loss.name} loss", threshold=loss.name != "huber")
    return Huber(changes.threshold)


def _described(problem: Any, **counts: int) -> tuple[str, dict[str, Any]]:
    """A convex problem's sizes and loss, as a line and as facts."""
    sizes = {"rows": problem.n_rows, "n_features": problem.n_features, **counts}
    words = [f"{size:,} {name.removeprefix('n_')}" for name, size in sizes.items()]
    words += ["sparse"] * problem.rows.is_sparse
    parameters = vars(problem.loss_function)
    aside = "".join(f" ({name} {value:g})" for name, value in parameters.items())
    line = f"Problem: {', '.join(words)}, {problem.loss} loss{aside}"
    return line, {"loss": problem.loss, **parameters, **sizes}


def simulated(changes: "Changes") -> Setup:
    """The paper's simulation. A loss that needs labels gets the signs of its targets."""
    data = c2s.datasets.paper_simulation()
    loss = _loss(changes)
    problem = data.problem((1, 1, 1)).replace(y=np.sign(data.y) if loss.binary else data.y, loss=loss)
    return _hierarchical(problem, changes, ["Data: the simulation of Yang et al. (2018), seed 0"])


def saved(path: Path, changes: "Changes") -> Setup:
    """A saved convex problem."""
    problem = c2s.load_problem(path)
    if not isinstance(problem, c2s.Problem):
        raise ValueError(f"{path} holds a SPLIT problem; pass --model split")
    problem = problem.replace(loss=_loss(changes, problem.loss_function))
    if isinstance(problem, c2s.HierarchicalProblem):
        changes.lambdas = changes.lambdas or problem.lambdas
        return _hierarchical(problem, changes, [f"Data: {path}"])
    options.refuse("to a problem of terms; use --strength TERM=VALUE", lambdas=changes.lambdas)
    problem = problem.replace(strengths=changes.strengths)
    line, facts = _described(problem)
    notes = [f"Data: {path}", line]
    terms = {}
    for name, term in problem.terms.items():
        penalty = term.penalty and type(term.penalty).__name__
        terms[name] = {"penalty": penalty, **fields_of(term, "shape", "strength", "ridge", "nonnegative")}
        traits = [f"{penalty} of strength {term.strength:.10g}"] if penalty else []
        traits += ["a ridge"] * term.has_ridge + ["nonnegative"] * term.nonnegative
        notes.append(
            "Term {}: {:,} x {:,} weights, {}".format(name, *term.shape, ", ".join(traits) or "free")
        )
    facts = {"model": "terms", **facts, "terms": terms}
    return TermsSetup(problem, notes, facts, f"weights of {', '.join(terms)}")


def from_table(
    path: Path, reading: options.Reading, roles: options.Roles, intercept: bool, changes: "Changes"
) -> Setup:
    """A table's columns as they are, unscaled, with indicators for text."""
    from c2s_cvx._support.labels import two_classes
    from c2s_cvx.cli.labelled import Layout, as_classes
    from c2s_cvx.tables import columns
    from c2s_cvx.tables.encoding import Encoding
    from c2s_cvx.tables.labels import as_ids

    ids = [roles.attribute, roles.user]
    frame, targets, weights, _ = Layout(roles, ids).read(path, reading)
    if None in ids:
        raise ValueError(
            "--attribute and --user must name the columns of ids. `c2s-cvx fit` can do without either"
        )
    encoding = Encoding.learn(frame, roles.features or None, ids, targets.to_numpy())
    skipped = encoding.names(columns.Kind.LEFT_OUT)
    encoding = encoding.without(skipped)
    X = encoding.design(frame, intercept)
    labels = encoding.labels
    notes = [f"Features: {', '.join(labels) or 'none'}"]
    if skipped:
        notes.append(
            f"Left out as the target, row numbers or ids: {', '.join(skipped)}. --features can name them"
        )
    constant = list(compress(labels, (X[0] != 0) & (X[0] == X).all(axis=0)))
    if intercept and constant:
        X = X[:, :-1]
        intercept = False
    reason = f", as {constant[0]} is constant" if constant else ""
    notes.append("Intercept: added" if intercept else f"Intercept: not added{reason}")
    loss = _loss(changes)
    if loss.binary:
        classes, y = two_classes(f"column {roles.target!r}", as_classes(targets[roles.target]))
        notes.append("Labels: {} is -1 and {} is +1".format(*classes))
    else:
        y = columns.as_numbers(targets[roles.target])
    attributes, users = (
        np.array(names, object)[codes] for names, codes in (as_ids(frame[name]) for name in ids)
    )
    problem = c2s.HierarchicalProblem(X, y, attributes, users, (1, 1, 1), sample_weight=weights, loss=loss)
    features = labels + ["(intercept)"] * intercept
    return _hierarchical(problem, changes, notes, features=features, intercept=intercept, left_out=skipped)


def _hierarchical(problem: Any, changes: "Changes", notes: list[str], **further: Any) -> Setup:
    lambdas: Any = changes.lambdas
    is_suggested = lambdas is None and not changes.strengths.keys() >= problem.terms.keys()
    if is_suggested:  # rounded, so that passing the printed values back gives the same problem
        lambdas = [float(f"{value:.4g}") for value in c2s.suggest_lambdas(problem)]
    problem = problem.replace(lambdas=lambdas or problem.lambdas, strengths=changes.strengths)
    line, facts = _described(problem, attributes=problem.n_attributes, tasks=problem.n_tasks)
    listed = "Lambdas: {:.10g} {:.10g} {:.10g}".format(*problem.lambdas)
    notes += [line, listed + " (chosen to keep the blocks in play)" * is_suggested]
    facts = {"model": "hierarchical", **facts, "lambdas": problem.lambdas, **further}
    return HierarchicalSetup(problem, notes, facts, "entries of theta, rows of P, users")


def split(path: Path | None, changes: "Changes", shape: options.SplitShape, standardize: bool) -> Setup:
    """A saved SPLIT problem, a multi-view data set (X, Y, view_sizes), or the planted data."""
    from c2s_cvx.files.split import SETTINGS

    options.refuse("to SPLIT", threshold=changes.threshold)
    given: Any = shape.parameters() | options.given(loss=changes.loss)
    if path is None:
        problem = c2s.datasets.planted_split().problem(**given)
        source = "planted topics, like the supplement's case study, seed 0"
    elif c2s.files.read_arrays(path, ["lambda1"]):
        problem = c2s.load_problem(path)
        source = str(path)
        if not isinstance(problem, c2s.SplitProblem):
            raise ValueError(f"{path} holds a subproblem; `c2s-cvx check` takes those")
    else:
        problem = _multi_view(path, options.given(p=shape.p, q=shape.q), standardize)
        source = f"{path}{', columns standardised' * standardize}"
    problem = problem.replace(**given)
    if changes.lambdas:
        problem = problem.with_penalties(*changes.lambdas)
    problem = problem.replace(strengths=changes.strengths)
    facts = {"model": "split", "tasks": problem.n_tasks, **fields_of(problem, *SETTINGS, "loss")}
    return SplitSetup(problem, [f"Data: {source}", f"Problem: {problem}"], facts, "entries of A, B, H")


def _multi_view(path: Path, exponents: dict[str, Any], standardize: bool) -> Any:
    from c2s_cvx.files import layout
    from c2s_cvx.split.start import penalty_scale
    from c2s_cvx.tables.standardisation import Standardisation

    names = ("X", "Y", "view_sizes")
    with layout.reading(path, names) as variables:
        variables.require("a multi-view data set", *names)
        X = float_array("X", variables["X"], 2)
        Y = layout.oriented(variables["Y"], (len(X), 1))
        if standardize:
            X = Standardisation.learn(X).apply(X)
        problem = c2s.SplitProblem(
            X, Y, variables["view_sizes"], min(Y.shape[-1], _DEFAULT_TOPICS), **exponents
        )
    each = problem.with_combined_penalty(_DEFAULT_SHARE * penalty_scale(problem) or 1.0).eta
    return problem.with_penalties(*[float(f"{each:.3g}")] * 3)  # rounded, so that it prints in full
