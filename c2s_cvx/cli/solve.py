"""`c2s-cvx solve`: one problem, by one method or by all."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeGuard

from typer import Argument, Option

from c2s_cvx.cli import options
from c2s_cvx.cli.output import CERTIFICATE, CERTIFIED, conclude, fields_of, print_table, prose, say

if TYPE_CHECKING:
    from c2s_cvx.cli.problems import Setup

_ARRAY_SUFFIXES = (".npz", ".mat")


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


@dataclass
class Solving:
    """By which methods, and how far."""

    method: Annotated[
        Literal["fast", "cvxpy", "apg", "all"] | None,
        Option(case_sensitive=False, help="By default fast, or cvxpy for the hinge loss."),
    ] = None
    solver: Annotated[str | None, Option(help="The conic solver of the cvxpy method, such as ECOS.")] = None
    tol: options.Tolerance = 1e-8
    max_iter: Annotated[int | None, Option(min=1, help="The iteration limit.")] = None


def command(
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
    import c2s_cvx as c2s
    from c2s_cvx.cli import problems

    if out:
        options.require_writable(out, file)
    if _is_table(out):
        from c2s_cvx.tables.formats import require_table_path, write_table

        require_table_path(out)
    if _is_table(file):
        if model == "split":
            raise ValueError(f"{file} is not .npz or .mat. For a table, use `c2s-cvx fit --model split`")
    else:
        options.refuse("without a table", **vars(roles))
        if file and not model and c2s.files.read_arrays(file, ["view_sizes"]):
            model = "split"
    if model == "split":
        setup = problems.split(file, changes, shape, standardize)
    else:
        options.refuse("without --model split", **vars(shape))
        if _is_table(file):
            setup = problems.from_table(file, reading, roles, intercept, changes)
        else:
            setup = problems.saved(file, changes) if file else problems.simulated(changes)

    methods = setup.methods() if solving.method == "all" else [solving.method or setup.methods()[0]]
    if "cvxpy" not in methods:
        options.refuse("without --method cvxpy or --method all", solver=solving.solver)
    if not as_json:
        say(prose("\n".join(setup.notes)))
    solutions, rows = _run(setup, methods, solving)
    best = min(solutions, key=lambda solution: solution.objective)
    if _is_table(out):
        write_table(out, setup.table(best))
    elif out:
        c2s.save_answer(out, best)
    report: Any
    if as_json:
        report = setup.facts | (rows[0] if len(methods) == 1 else {"methods": rows})
    else:
        say("")
        print_table(
            ("method", "status", "objective", "relative gap", "seconds", "non-zeros"), map(_cells, rows)
        )
        report = prose(f"\nNon-zeros: {setup.counted}")
    conclude(report, all(solution.status in CERTIFIED for solution in solutions))


def _is_table(path: Path | None) -> TypeGuard[Path]:
    return path is not None and path.suffix.lower() not in _ARRAY_SUFFIXES


def _strength(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return name, float(value)
    raise ValueError(f"--strength takes TERM=VALUE, as in common=2.5, not {text!r}")


def _run(setup: "Setup", methods: Sequence[str], solving: Solving) -> tuple[list[Any], list[dict[str, Any]]]:
    """Each method's solution, and its row of the report."""
    from c2s_cvx._support.validation import TooLargeError
    from c2s_cvx.api import solve

    if "cvxpy" in methods:  # before the other methods run, and so that the import is not timed
        from c2s_cvx._support.conic import solver_name

        solver_name(solving.solver)
    solutions: list[Any] = []
    rows = []
    for method in methods:
        conic = {"solver": solving.solver} if method == "cvxpy" else {}
        began = time.perf_counter()
        try:
            solution = solve(setup.problem, method, tol=solving.tol, max_iter=solving.max_iter, **conic)
        except TooLargeError as error:
            if not solutions:
                raise
            say(f"skipped {method}: {error}", error=True)
            continue
        seconds = time.perf_counter() - began
        solutions.append(solution)
        facts = fields_of(solution, *CERTIFICATE, "iterations")
        rows.append({"method": method, **facts, "seconds": seconds, "nonzeros": setup.nonzeros(solution)})
    return solutions, rows


def _cells(row: dict[str, Any]) -> list[str]:
    formats = ("{method}", "{status}", "{objective:.12g}", "{relative_gap:.1e}", "{seconds:.3f}")
    return [each.format_map(row) for each in formats] + [", ".join(map(str, row["nonzeros"]))]
