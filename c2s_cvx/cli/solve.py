"""`c2s-cvx solve`: one problem, by one method or by all."""

import time
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from c2s_cvx.cli import options
from c2s_cvx.cli.output import JsonOption, print_json, print_table, say, say_wrapped

if TYPE_CHECKING:
    from c2s_cvx.cli.setups import Setup


class Model(StrEnum):
    HIERARCHICAL = "hierarchical"
    SPLIT = "split"


class LossName(StrEnum):
    SQUARED = "squared"
    LOGISTIC = "logistic"
    HUBER = "huber"
    POISSON = "poisson"
    HINGE = "hinge"


class Method(StrEnum):
    FAST = "fast"
    CVXPY = "cvxpy"
    APG = "apg"
    ALL = "all"


def command(
    file: Annotated[
        Path | None, typer.Argument(help="A table, or an .npz or .mat. By default, simulated data.")
    ] = None,
    target: options.Target = None,
    attribute: options.Attribute = None,
    user: options.User = None,
    features: options.Features = None,
    categorical: options.Categorical = None,
    weight: options.Weight = None,
    intercept: options.Intercept = True,
    lambdas: options.Lambdas = None,
    strengths: Annotated[
        list[str] | None,
        typer.Option("--strength", metavar="TERM=VALUE", help="One term's penalty. It may be repeated."),
    ] = None,
    loss: Annotated[LossName | None, typer.Option(help="The file's own, or else squared.")] = None,
    threshold: Annotated[float | None, typer.Option(help="The Huber loss's; the file's own, or 1.")] = None,
    model: Annotated[Model | None, typer.Option(help="By default, whichever the file holds.")] = None,
    topics: Annotated[int | None, typer.Option(min=1, help="SPLIT's number of topics.")] = None,
    p: Annotated[int | None, typer.Option("--p", min=1, max=2, help="SPLIT's exponent of A.")] = None,
    q: Annotated[int | None, typer.Option("--q", min=1, max=2, help="SPLIT's exponent of B.")] = None,
    standardize: Annotated[bool, typer.Option(help="Standardise the columns of a SPLIT data set.")] = True,
    method: Annotated[
        Method | None,
        typer.Option(case_sensitive=False, help="By default fast, or cvxpy for the hinge loss."),
    ] = None,
    solver: Annotated[
        str | None, typer.Option(help="The conic solver of the cvxpy method, such as ECOS.")
    ] = None,
    tol: options.Tolerance = 1e-8,
    max_iter: Annotated[int | None, typer.Option(min=1, help="The iteration limit.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the best answer: .npz, .mat, or a table of weights.")
    ] = None,
    separator: options.Separator = None,
    decimal: options.Decimal = ".",
    encoding: options.TextEncoding = "utf-8-sig",
    skip_rows: options.SkipRows = 0,
    as_json: JsonOption = False,
) -> None:
    """Solve a problem and certify the answer. For SPLIT, --lambdas are lambda1, lambda2 and eta."""
    from c2s_cvx.cli import problems, setups

    options.require_writable(out, file)
    if out is not None and out.suffix.lower() not in setups.ARRAY_SUFFIXES:
        from c2s_cvx.tables.writing import require_table_path

        require_table_path(out)
    changes = problems.Changes(lambdas, dict(map(_strength, strengths or ())), loss and loss.value, threshold)
    is_table = file is not None and file.suffix.lower() not in setups.ARRAY_SUFFIXES
    if not is_table:
        columns = {"target": target, "attribute": attribute, "user": user, "features": features}
        options.refuse("without a table", **columns, categorical=categorical, weight=weight)
    if model == Model.SPLIT or (model is None and file and not is_table and problems.holds_views(file)):
        if is_table:
            raise ValueError(f"{file} is not .npz or .mat. For a table, use `c2s-cvx fit --model split`")
        setup = problems.split(file, changes, {"n_topics": topics, "p": p, "q": q}, standardize)
    else:
        options.refuse("without --model split", topics=topics, p=p, q=q)
        if file is not None and is_table:
            from c2s_cvx.cli.labelled import read_labelled
            from c2s_cvx.tables.reading import Dialect

            dialect = Dialect(separator, decimal, encoding, skip_rows)
            table = read_labelled(
                file,
                dialect,
                target,
                weight,
                [attribute, user],
                options.names(features),
                options.names(categorical),
            )
            setup = problems.from_table(table, attribute, user, intercept, changes)
        else:
            setup = problems.saved(file, changes) if file else problems.simulated(changes)

    methods = setup.methods if method == Method.ALL else [method.value] if method else setup.methods[:1]
    if "cvxpy" not in methods:
        options.refuse("without --method cvxpy or --method all", solver=solver)
    for note in () if as_json else setup.notes:
        say_wrapped(note)
    solutions, rows = _run(setup, methods, solver, tol, max_iter)
    if out is not None:
        setup.write(out, min(solutions, key=lambda solution: solution.objective))
    if as_json:
        print_json({**setup.facts, **(rows[0] if len(methods) == 1 else {"methods": rows})})
    else:
        say("")
        print_table(
            ("method", "status", "objective", "relative gap", "seconds", "non-zeros"),
            map(_cells, rows),
        )
        say_wrapped(f"\nNon-zeros: {setup.counted}")
    if any(solution.status not in ("optimal", "stationary", "zero") for solution in solutions):
        raise typer.Exit(1)


def _strength(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return name, float(value)
    raise ValueError(f"--strength takes TERM=VALUE, as in common=2.5, not {text!r}")


def _run(
    setup: "Setup", methods: list[str], solver: str | None, tol: float, max_iter: int | None
) -> tuple[list[Any], list[dict[str, Any]]]:
    from c2s_cvx._support.validation import TooLargeError
    from c2s_cvx.api import solve

    if "cvxpy" in methods:  # before the other methods run, and so that the import is not timed
        from c2s_cvx._support.conic import solver_name

        solver_name(solver)
    solutions, rows = [], []
    for name in methods:
        began = time.perf_counter()
        try:
            solution = solve(
                setup.problem,
                name,
                tol=tol,
                max_iter=max_iter,
                **({"solver": solver} if name == "cvxpy" else {}),
            )
        except TooLargeError as error:
            if name == methods[0]:
                raise
            say(f"skipped {name}: {error}", error=True)
            continue
        seconds = time.perf_counter() - began
        solutions.append(solution)
        rows.append(
            {
                "method": name,
                "status": solution.status,
                "objective": solution.objective,
                "relative_gap": solution.relative_gap,
                "seconds": seconds,
                "iterations": solution.iterations,
                "nonzeros": setup.nonzeros(solution),
            }
        )
    return solutions, rows


def _cells(row: dict[str, Any]) -> list[str]:
    numbers = f"{row['objective']:.12g}", f"{row['relative_gap']:.1e}", f"{row['seconds']:.3f}"
    return [row["method"], row["status"], *numbers, ", ".join(map(str, row["nonzeros"]))]
