"""`c2s-cvx solve`: one problem, by one method or by all."""

import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeGuard

from typer import Argument, Option

import c2s_cvx as c2s
from c2s_cvx.cli import options
from c2s_cvx.cli.output import CERTIFICATE, CERTIFIED, conclude, fields_of, print_table, prose, say

_ARRAY_SUFFIXES = (".npz", ".mat")
_DEFAULT_TOPICS = 10  # or one per task, if there are fewer
_DEFAULT_SHARE = 0.01  # of the penalty at which SPLIT's model vanishes
_COLUMNS = {
    "method": "{method}",
    "status": "{status}",
    "objective": "{objective:.12g}",
    "relative gap": "{relative_gap:.1e}",
    "seconds": "{seconds:.3f}",
    "non-zeros": "{nonzeros}",
}


@dataclass
class Changes:
    """The penalties and the loss. Whatever these leave out is as saved."""

    lambdas: options.Lambdas = None
    strength: Annotated[
        list[str] | None, Option(metavar="TERM=VALUE", help="One term's penalty. It may be repeated.")
    ] = None
    loss: Annotated[
        Literal["squared", "logistic", "huber", "poisson", "hinge"] | None,
        Option(help="The file's own, or else squared."),
    ] = None
    threshold: Annotated[float | None, Option(help="The Huber loss's; the file's own, or 1.")] = None

    def __post_init__(self) -> None:
        self.strengths = dict(map(_strength, self.strength or ()))

    def new_loss(self, saved: Any = "squared") -> Any:
        """The loss to use. Naming the saved one keeps its threshold."""
        from c2s_cvx.losses import Huber, as_loss

        loss = as_loss(saved)
        if self.loss not in (None, loss.name):
            loss = as_loss(self.loss)
        if self.threshold is None:
            return loss
        options.refuse(f"to the {loss.name} loss", threshold=loss.name != "huber")
        return Huber(self.threshold)


@dataclass
class Solving:
    """By which methods, and how far."""

    method: Annotated[
        Literal["fast", "cvxpy", "apg", "all"] | None,
        Option(case_sensitive=False, help="By default fast, or cvxpy for the hinge loss."),
    ] = None
    solver: Annotated[
        str | None,
        Option(help="The fast method's only inner solver, such as splitting; or cvxpy's, such as ECOS."),
    ] = None
    tol: options.Tolerance = 1e-8
    max_iter: Annotated[int | None, Option(min=1, help="The iteration limit.")] = None


class _Description:
    """What is being solved: as lines of text, and as facts for JSON."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.facts: dict[str, Any] = {}

    def add(self, line: str, **facts: Any) -> None:
        self.lines.append(line)
        self.facts |= facts


def solve(
    roles: options.Roles,
    changes: Changes,
    solving: Solving,
    shape: options.SplitShape,
    reading: options.Reading,
    file: Annotated[
        Path | None, Argument(help="A table, or an .npz or .mat. By default, simulated data.")
    ] = None,
    model: Annotated[
        Literal["hierarchical", "split"] | None, Option(help="By default, whichever the file holds.")
    ] = None,
    intercept: Annotated[bool, Option(help="Add a column of ones.")] = True,
    standardize: Annotated[bool, Option(help="Standardise the columns of a SPLIT data set.")] = True,
    out: Annotated[
        Path | None, Option(help="Write the best answer: .npz, .mat, or a table of weights.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Solve a problem and certify the answer. For SPLIT, --lambdas are lambda1, lambda2 and eta."""
    if out:
        options.require_writable(out, file)
    if _is_table(out):
        from c2s_cvx.tables.formats import require_table_path, write_table

        require_table_path(out)
    about = _Description()
    if _is_table(file):
        if model == "split":
            raise ValueError(f"{file} is not .npz or .mat. For a table, use `c2s-cvx fit --model split`")
        problem = _from_table(about, file, reading, roles, intercept, changes.new_loss())
    else:
        options.refuse("without a table", **vars(roles))
        problem = (
            _saved(about, file, shape, standardize) if file else _simulated(about, model, shape, changes)
        )
    is_split = isinstance(problem, c2s.SplitProblem)
    options.refuse(f"to the problem in {file}", model=model and is_split != (model == "split"))
    if is_split:
        problem = _changed_split(about, problem, changes, shape)
    else:
        options.refuse("without --model split", **vars(shape))
        problem = _changed(about, problem, changes, has_lambdas=bool(file) and not _is_table(file))
    about.add(f"Problem: {problem}", loss=problem.loss)

    methods = _methods(problem, solving)
    if not as_json:
        say(prose("\n".join(about.lines)) + "\n")
    solutions, rows = _run(problem, methods, solving)
    best = min(solutions, key=lambda solution: solution.objective)
    if _is_table(out):
        write_table(out, _weights_table(best, about.facts))
    elif out:
        c2s.save_answer(out, best)
    report: Any
    if as_json:
        report = about.facts | (rows[0] if len(methods) == 1 else {"methods": rows})
    else:
        print_table(_COLUMNS, ([cell.format_map(row) for cell in _COLUMNS.values()] for row in rows))
        counted = "theta, rows of P, users" if hasattr(best, "nonzeros") else ", ".join(best.coefficients)
        report = prose(f"\nNon-zeros: entries of {counted}")
    conclude(report, all(solution.status in CERTIFIED for solution in solutions))


def _is_table(path: Path | None) -> TypeGuard[Path]:
    return path is not None and path.suffix.lower() not in _ARRAY_SUFFIXES


def _strength(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return name, float(value)
    raise ValueError(f"--strength takes TERM=VALUE, as in common=2.5, not {text!r}")


def _simulated(about: _Description, model: str | None, shape: options.SplitShape, changes: Changes) -> Any:
    """Planted topics, or the paper's simulation. There a loss that needs labels gets the targets' signs."""
    import numpy as np

    if model == "split":
        about.add("Data: planted topics, like the supplement's case study, seed 0")
        return c2s.datasets.planted_split().problem(**shape.parameters(), **options.given(loss=changes.loss))
    about.add("Data: the simulation of Yang et al. (2018), seed 0")
    problem = c2s.datasets.paper_simulation().problem((1, 1, 1))
    return problem.replace(y=np.sign(problem.y)) if changes.new_loss().binary else problem


def _saved(about: _Description, path: Path, shape: options.SplitShape, standardize: bool) -> Any:
    """A saved problem, or SPLIT's for a multi-view data set."""
    from c2s_cvx._support.validation import float_array
    from c2s_cvx.files.arrays import opened, oriented

    with opened(path) as variables:
        if "view_sizes" in variables and "lambda1" not in variables:
            from c2s_cvx.split.start import penalty_scale
            from c2s_cvx.tables.standardisation import Standardisation

            variables.require("a multi-view data set", "X", "Y", "view_sizes")
            about.add(f"Data: {path}" + ", columns standardised" * standardize)
            X = float_array("X", variables["X"], 2)
            Y = oriented(variables["Y"], (len(X), 1))
            if standardize:
                X = Standardisation.learn(X).apply(X)
            topics = min(Y.shape[-1], _DEFAULT_TOPICS)
            problem = c2s.SplitProblem(
                X, Y, variables["view_sizes"], topics, **options.given(p=shape.p, q=shape.q)
            )
            each = problem.with_combined_penalty(_DEFAULT_SHARE * penalty_scale(problem) or 1.0).eta
            return problem.with_penalties(*[float(f"{each:.3g}")] * 3)  # rounded, so that it prints in full
    about.add(f"Data: {path}")
    problem = c2s.load_problem(path)
    if hasattr(problem, "block"):
        raise ValueError(f"{path} holds a subproblem; `c2s-cvx check` takes those")
    return problem


def _from_table(
    about: _Description,
    path: Path,
    reading: options.Reading,
    roles: options.Roles,
    intercept: bool,
    loss: Any,
) -> Any:
    """A table's columns as they are, unscaled, with indicators for text."""
    import numpy as np

    from c2s_cvx._support.labels import two_classes
    from c2s_cvx.cli.labelled import as_classes, read_labelled
    from c2s_cvx.tables import columns
    from c2s_cvx.tables.encoding import Encoding
    from c2s_cvx.tables.labels import as_ids

    ids = [roles.attribute, roles.user]
    frame, targets, weights, _ = read_labelled(path, reading, roles, ids, [roles.target])
    if None in ids:
        raise ValueError(
            "--attribute and --user must name the columns of ids. `c2s-cvx fit` can do without either"
        )
    encoding = Encoding.learn(frame, roles.features or None, ids, targets.to_numpy())
    skipped = encoding.names(columns.Kind.LEFT_OUT)
    encoding = encoding.without(skipped)
    X = encoding.design(frame, intercept)
    features = encoding.labels
    about.add(f"Features: {', '.join(features) or 'none'}", features=features, left_out=skipped)
    if skipped:
        about.add(
            f"Left out as the target, row numbers or ids: {', '.join(skipped)}. --features can name them"
        )
    constant = next(compress(features, X.all(axis=0) & (X[0] == X).all(axis=0)), None)
    if intercept and not constant:
        features.append("(intercept)")
        about.add("Intercept: added", intercept=True)
    else:
        about.add("Intercept: not added" + f", as {constant} is constant" * bool(constant), intercept=False)
    if loss.binary:
        classes, y = two_classes(f"column {roles.target!r}", as_classes(targets[roles.target]))
        about.add("Labels: {} is -1 and {} is +1".format(*classes))
    else:
        y = columns.as_numbers(targets[roles.target])
    attribute, user = (
        np.array(names, object)[codes] for names, codes in (as_ids(frame[name]) for name in ids)
    )
    return c2s.HierarchicalProblem(
        X[:, : len(features)], y, attribute, user, (1, 1, 1), sample_weight=weights
    )


def _changed_split(about: _Description, problem: Any, changes: Changes, shape: options.SplitShape) -> Any:
    from c2s_cvx.files.problems import SPLIT_SETTINGS

    options.refuse("to SPLIT", threshold=changes.threshold)
    problem = problem.with_penalties(*changes.lambdas or ())
    problem = problem.replace(
        strengths=changes.strengths, **shape.parameters(), **options.given(loss=changes.loss)
    )
    about.facts |= {"model": "split", "tasks": problem.n_tasks, **fields_of(problem, *SPLIT_SETTINGS)}
    return problem


def _changed(about: _Description, problem: Any, changes: Changes, has_lambdas: bool) -> Any:
    """A convex problem with the loss and the penalties asked for. Lambdas that are lacking are suggested."""
    loss = changes.new_loss(problem.loss_function)
    problem = problem.replace(loss=loss)
    about.facts |= {"rows": len(problem.y), "n_features": problem.n_features, "outputs": problem.n_outputs}
    if vars(loss):
        about.add(f"Loss: {loss}", **vars(loss))
    if not isinstance(problem, c2s.HierarchicalProblem):
        options.refuse("to a problem of terms; use --strength TERM=VALUE", lambdas=changes.lambdas)
        problem = problem.replace(strengths=changes.strengths)
        about.facts |= {
            "model": "terms",
            "terms": {name: _term_facts(term) for name, term in problem.terms.items()},
        }
        return problem
    lambdas: Any = changes.lambdas
    if not (lambdas or has_lambdas or changes.strengths.keys() >= problem.terms.keys()):
        # Rounded, so that passing the printed values back gives the same problem.
        lambdas = [float(f"{value:.4g}") for value in c2s.suggest_lambdas(problem)]
        about.add("Lambdas: {:.10g} {:.10g} {:.10g} (chosen to keep the blocks in play)".format(*lambdas))
    problem = problem.replace(lambdas=lambdas or problem.lambdas, strengths=changes.strengths)
    about.facts |= {
        "model": "hierarchical",
        "lambdas": problem.lambdas,
        "attributes": problem.n_attributes,
        "tasks": problem.n_tasks,
    }
    return problem


def _term_facts(term: Any) -> dict[str, Any]:
    penalty = term.penalty and type(term.penalty).__name__
    return {"penalty": penalty, **fields_of(term, "shape", "strength", "ridge", "nonnegative")}


def _methods(problem: Any, solving: Solving) -> dict[str, dict[str, Any]]:
    """The methods to run, with their own options. `--solver` goes to the one that has such a solver."""
    from c2s_cvx.convex.solvers.fast import INNER_SOLVERS
    from c2s_cvx.losses import SmoothLoss

    usable = ["fast", "cvxpy"] + ["apg"] * isinstance(problem, c2s.Problem)
    if not isinstance(problem.loss_function, SmoothLoss):
        usable = ["cvxpy"]
    names = usable if solving.method == "all" else [solving.method or usable[0]]
    owner = "fast" if solving.solver in INNER_SOLVERS else "cvxpy"
    if owner not in names:
        context = f"without --method {owner} or all. The fast method's solvers are {', '.join(INNER_SOLVERS)}"
        options.refuse(context, solver=solving.solver)
    methods = {name: options.given(solver=solving.solver) if name == owner else {} for name in names}
    if "cvxpy" in methods:  # before the other methods run, and so that the import is not timed
        from c2s_cvx._support.conic import solver_name

        solver_name(methods["cvxpy"].get("solver"))
    return methods


def _run(problem: Any, methods: dict[str, Any], solving: Solving) -> tuple[list[Any], list[dict[str, Any]]]:
    """Each method's solution, and its row of the report."""
    from numpy import count_nonzero

    solutions: list[Any] = []
    rows = []
    for method, own in methods.items():
        began = time.perf_counter()
        try:
            solution = c2s.solve(problem, method, tol=solving.tol, max_iter=solving.max_iter, **own)
        except c2s.TooLargeError as error:
            if not solutions:
                raise
            say(f"skipped {method}: {error}", error=True)
            continue
        seconds = time.perf_counter() - began
        solutions.append(solution)
        nonzeros = getattr(solution, "nonzeros", map(count_nonzero, solution.coefficients.values()))
        facts = fields_of(solution, *CERTIFICATE, "iterations")
        rows.append({"method": method, **facts, "seconds": seconds, "nonzeros": list(map(int, nonzeros))})
    return solutions, rows


def _weights_table(solution: Any, facts: dict[str, Any]) -> Any:
    """A row for each task of SPLIT, or each group of the paper's model.

    Otherwise X may be very wide, and there is a row for each weight that is not zero.
    """
    import numpy as np
    import pandas as pd

    if facts["model"] == "split":
        return pd.DataFrame(solution.Theta.T + 0.0).reset_index(names="task")  # + 0.0 turns -0 into 0
    problem = solution.problem
    feature_names = np.array(problem.column_names or range(problem.n_features), dtype=object)
    owners = []
    cells = []
    for name, term in problem.terms.items():
        weights = solution.coefficients[name].T + 0.0
        groups = np.arange(len(weights))
        if facts["model"] == "hierarchical":
            cells.append(pd.DataFrame(weights, columns=facts.get("features")))
        else:
            groups, features = weights.nonzero()
            cells.append(
                pd.DataFrame(
                    {"feature": feature_names[term.columns[features]], "weight": weights[groups, features]}
                )
            )
        labels = [np.full(len(groups), name), *(key[groups] for key in term.grouping.keys)]
        owners.append(pd.DataFrame(dict(enumerate(labels)), dtype=object))
    ids = pd.concat(owners)
    header = ["term", "group", *(f"group{place}" for place in ids.columns[2:])]
    ids.columns = (
        ["block", "attribute", "user"] if facts["model"] == "hierarchical" else header[: ids.shape[1]]
    )
    return pd.concat([ids, pd.concat(cells)], axis=1)
