"""`c2s-cvx solve`: one problem, by one method or by all."""

import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from c2s_cvx.cli import options
from c2s_cvx.cli.output import JsonOption, print_json, print_table, say


class Model(StrEnum):
    HIERARCHICAL = "hierarchical"
    SPLIT = "split"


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
    loss: Annotated[
        options.LossName | None, typer.Option(help="Squared unless named; hinge is for SPLIT.")
    ] = None,
    model: Annotated[Model | None, typer.Option(help="Hierarchical, unless the file holds views.")] = None,
    topics: Annotated[int | None, typer.Option(min=1, help="SPLIT's number of topics.")] = None,
    p: Annotated[int | None, typer.Option("--p", min=1, max=2, help="SPLIT's exponent of A.")] = None,
    q: Annotated[int | None, typer.Option("--q", min=1, max=2, help="SPLIT's exponent of B.")] = None,
    standardize: Annotated[bool, typer.Option(help="Standardise the columns of a SPLIT data set.")] = True,
    method: Annotated[Method, typer.Option(case_sensitive=False)] = Method.FAST,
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
    from c2s_cvx.cli import problems

    options.require_writable(out, file)
    if out is not None and out.suffix.lower() not in problems.ARRAY_SUFFIXES:
        from c2s_cvx.tables.writing import require_table_path

        require_table_path(out)
    if method not in (Method.CVXPY, Method.ALL):
        options.refuse("without --method cvxpy or --method all", solver=solver)
    loss_name = loss and loss.value
    is_table = file is not None and file.suffix.lower() not in problems.ARRAY_SUFFIXES
    if not is_table:
        columns = {"target": target, "attribute": attribute, "user": user, "features": features}
        options.refuse("without a table", **columns, categorical=categorical, weight=weight)
    if model == Model.SPLIT or (model is None and file and not is_table and problems.holds_views(file)):
        setup = problems.split(file, lambdas, loss_name, topics, p, q, standardize)
    else:
        options.refuse("to the hierarchical model", topics=topics, p=p, q=q)
        if file is not None and is_table:
            from c2s_cvx.cli.labelled import read_labelled
            from c2s_cvx.tables.reading import Dialect

            dialect = Dialect(separator, decimal, encoding, skip_rows)
            table = read_labelled(file, dialect, target, weight, [attribute, user], features, categorical)
            setup = problems.from_table(table, attribute, user, intercept, lambdas, loss_name)
        else:
            setup = problems.hierarchical(file, lambdas, loss_name)

    methods = setup.methods if method == Method.ALL else [method.value]
    for note in () if as_json else setup.notes:
        say(note)
    solutions, rows = _run(setup.problem, methods, solver, tol, max_iter)
    if out is not None:
        setup.write(out, min(solutions, key=lambda solution: solution.objective))
    if as_json:
        print_json({**setup.facts, **(rows[0] if len(methods) == 1 else {"methods": rows})})
    else:
        say("")
        print_table(
            ("method", "status", "objective", "relative gap", "seconds", f"non-zeros ({setup.blocks})"),
            map(_cells, rows),
        )
    if any(solution.status not in ("optimal", "stationary", "zero") for solution in solutions):
        raise typer.Exit(1)


def _run(
    problem: Any, methods: list[str], solver: str | None, tol: float, max_iter: int | None
) -> tuple[list[Any], list[dict[str, Any]]]:
    import numpy as np

    from c2s_cvx._support.validation import TooLargeError
    from c2s_cvx.api import solve

    if (
        "cvxpy" in methods
    ):  # a wrong name should not wait for the other methods, nor the import count as solving
        from c2s_cvx._support.conic import solver_name

        solver_name(solver)
    solutions, rows = [], []
    for name in methods:
        began = time.perf_counter()
        try:
            solution = solve(
                problem, name, tol=tol, max_iter=max_iter, **({"solver": solver} if name == "cvxpy" else {})
            )
        except TooLargeError as error:
            if name == methods[0]:
                raise
            say(f"skipped {name}: {error}", error=True)
            continue
        seconds = time.perf_counter() - began
        nonzeros = getattr(solution, "nonzeros", None) or [
            np.count_nonzero(block) for block in (solution.A, solution.B, solution.H)
        ]
        solutions.append(solution)
        rows.append(
            {
                "method": name,
                "status": solution.status,
                "objective": solution.objective,
                "relative_gap": solution.relative_gap,
                "seconds": seconds,
                "iterations": solution.iterations,
                "nonzeros": nonzeros,
            }
        )
    return solutions, rows


def _cells(row: dict[str, Any]) -> list[str]:
    numbers = f"{row['objective']:.12g}", f"{row['relative_gap']:.1e}", f"{row['seconds']:.3f}"
    return [row["method"], row["status"], *numbers, ", ".join(map(str, row["nonzeros"]))]
