"""The problem that `c2s-cvx solve` was asked for: from a saved file, a table or a simulation."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from c2s_cvx import datasets, files
from c2s_cvx._support.validation import float_array
from c2s_cvx.cli import options
from c2s_cvx.cli.setups import HierarchicalSetup, Setup, SplitSetup, TermsSetup
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.paper.problem import TERM_NAMES, HierarchicalProblem, Lambdas
from c2s_cvx.convex.paper.suggestion import suggest_lambdas
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files import layout
from c2s_cvx.files.split import SETTINGS
from c2s_cvx.losses import Huber, Loss, as_loss
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.scale import penalty_scale
from c2s_cvx.tables.standardisation import Standardisation

if TYPE_CHECKING:
    from c2s_cvx.cli.labelled import Labelled

_DEFAULT_TOPICS = 10  # or one per task, if there are fewer
_DEFAULT_SHARE = 0.01  # of the penalty at which SPLIT's model vanishes


class Changes(NamedTuple):
    """What the options say about the penalties and the loss. Whatever they leave out is as saved."""

    lambdas: Lambdas | None
    strengths: dict[str, float]
    loss_name: str | None
    threshold: float | None

    def loss(self, saved: Loss | str = "squared") -> Loss:
        """The loss to use. Naming the saved one keeps its threshold."""
        loss = as_loss(saved)
        if self.loss_name not in (None, loss.name):
            loss = as_loss(self.loss_name)
        if self.threshold is None:
            return loss
        if not isinstance(loss, Huber):
            raise ValueError(f"--threshold does not apply to the {loss.name} loss")
        return Huber(self.threshold)


def holds_views(path: Path) -> bool:
    """Whether an array file is SPLIT's."""
    return bool(files.read_arrays(path, {"view_sizes"}))


def simulated(changes: Changes) -> Setup:
    """The paper's simulation. A loss that needs labels gets the signs of its targets."""
    data, loss = datasets.paper_simulation(), changes.loss()
    problem = data.problem((1, 1, 1)).replace(y=np.sign(data.y) if loss.binary else data.y, loss=loss)
    return _hierarchical(problem, changes, ["Data: the simulation of Yang et al. (2018), seed 0"], {})


def saved(path: Path, changes: Changes) -> Setup:
    """A saved convex problem."""
    problem, notes = files.load_problem(path), [f"Data: {path}"]
    if not isinstance(problem, Problem):
        raise ValueError(f"{path} holds a SPLIT problem; pass --model split")
    problem = problem.replace(loss=changes.loss(problem.loss_function))
    if isinstance(problem, HierarchicalProblem):
        return _hierarchical(problem, changes._replace(lambdas=changes.lambdas or problem.lambdas), notes, {})
    options.refuse("to a problem of terms; use --strength TERM=VALUE", lambdas=changes.lambdas)
    problem = problem.replace(strengths=changes.strengths)
    sizes = {"rows": problem.n_rows, "n_features": problem.n_features}
    terms = {name: _term_facts(term) for name, term in problem.terms.items()}
    notes += [_size_note(sizes, problem), *(_term_note(name, facts) for name, facts in terms.items())]
    return TermsSetup(problem, notes, {"model": "terms", **_loss_facts(problem), **sizes, "terms": terms})


def _loss_facts(problem: Problem) -> dict[str, Any]:
    return {"loss": problem.loss, **vars(problem.loss_function)}


def _size_note(sizes: dict[str, int], problem: Problem) -> str:
    counts = [f"{size:,} {name.removeprefix('n_')}" for name, size in sizes.items()]
    parameters = "".join(f" ({name} {value:g})" for name, value in vars(problem.loss_function).items())
    return (
        f"Problem: {', '.join(counts + ['sparse'] * problem.rows.is_sparse)}, {problem.loss} loss{parameters}"
    )


def _term_facts(term: BoundTerm) -> dict[str, Any]:
    return {
        "shape": term.shape,
        "penalty": term.penalty and type(term.penalty).__name__,
        "strength": term.strength,
        "ridge": term.ridge,
        "nonnegative": term.nonnegative,
    }


def _term_note(name: str, facts: dict[str, Any]) -> str:
    traits = [f"{facts['penalty']} of strength {facts['strength']:.10g}"] if facts["penalty"] else []
    traits += ["a ridge"] * bool(np.any(facts["ridge"])) + ["nonnegative"] * facts["nonnegative"]
    return "Term {}: {:,} x {:,} weights, {}".format(name, *facts["shape"], ", ".join(traits) or "free")


def from_table(
    table: "Labelled",
    attribute: str | None,
    user: str | None,
    intercept: bool,
    changes: Changes,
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
    if (loss := changes.loss()).binary:
        classes, y = two_classes(f"column {table.target.name!r}", table.classes())
        notes.append(f"Labels: {classes[0]} is -1 and {classes[1]} is +1")
    else:
        y = columns.as_numbers(table.target)
    attributes, users = (
        np.array(names, dtype=object)[codes]
        for names, codes in (as_ids(table.frame[name]) for name in (attribute, user))
    )
    problem = HierarchicalProblem(X, y, attributes, users, (1, 1, 1), sample_weight=table.weights, loss=loss)
    facts = {"features": labels + ["(intercept)"] * intercept, "intercept": intercept, "left_out": skipped}
    return _hierarchical(problem, changes, notes, facts)


def _hierarchical(
    problem: HierarchicalProblem, changes: Changes, notes: list[str], facts: dict[str, Any]
) -> Setup:
    lambdas: Any = changes.lambdas
    if suggested := lambdas is None and not changes.strengths.keys() >= set(TERM_NAMES):
        # Rounded, so that passing the printed values back gives the same problem.
        lambdas = [float(f"{value:.4g}") for value in suggest_lambdas(problem)]
    problem = problem.replace(lambdas=lambdas or problem.lambdas, strengths=changes.strengths)
    sizes = {
        "rows": problem.n_rows,
        "n_features": problem.n_features,
        "attributes": problem.n_attributes,
        "tasks": problem.n_tasks,
    }
    listed = " ".join(f"{value:.10g}" for value in problem.lambdas)
    notes += [
        _size_note(sizes, problem),
        f"Lambdas: {listed}" + " (chosen to keep the blocks in play)" * suggested,
    ]
    facts = {"model": "hierarchical", **_loss_facts(problem), "lambdas": problem.lambdas, **sizes, **facts}
    return HierarchicalSetup(problem, notes, facts)


def split(path: Path | None, changes: Changes, settings: dict[str, Any], standardize: bool) -> Setup:
    """A saved SPLIT problem, a multi-view data set (X, Y, view_sizes), or the planted data.

    `settings` has `n_topics`, `p` and `q`, each None unless it was given.
    """
    options.refuse("to SPLIT", threshold=changes.threshold)
    given = {name: value for name, value in {**settings, "loss": changes.loss_name}.items() if value}
    if path is None:
        problem = datasets.planted_split().problem(**given)
        source = "planted topics, like the supplement's case study, seed 0"
    elif files.read_arrays(path, {"lambda1"}):
        problem, source = files.load_problem(path), str(path)
        if not isinstance(problem, SplitProblem):
            raise ValueError(f"{path} holds a subproblem; `c2s-cvx check` takes those")
    else:
        problem = _multi_view(path, given.get("p", 1), given.get("q", 2), standardize)
        source = f"{path}{', columns standardised' * standardize}"
    problem = problem.replace(**given)
    if changes.lambdas:
        problem = problem.with_penalties(*changes.lambdas)
    problem = problem.replace(strengths=changes.strengths)
    facts = {"model": "split", "tasks": problem.n_tasks}
    facts |= {name: getattr(problem, name) for name in (*SETTINGS, "loss")}
    return SplitSetup(problem, [f"Data: {source}", f"Problem: {problem}"], facts)


def _multi_view(path: Path, p: int, q: int, standardize: bool) -> SplitProblem:
    with layout.reading(path, ("X", "Y", "view_sizes")) as variables:
        variables.require("a multi-view data set", "X", "Y", "view_sizes")
        X = float_array("X", variables["X"], 2)
        Y = layout.oriented(variables["Y"], (len(X), 1))
        if standardize:
            X = Standardisation.learn(X).apply(X)
        problem = SplitProblem(X, Y, variables["view_sizes"], min(Y.shape[-1], _DEFAULT_TOPICS), p=p, q=q)
    each = problem.with_combined_penalty(_DEFAULT_SHARE * penalty_scale(problem) or 1.0).eta
    return problem.with_penalties(*[float(f"{each:.3g}")] * 3)  # rounded, so that it prints in full
