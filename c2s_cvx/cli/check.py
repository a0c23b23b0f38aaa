"""`c2s-cvx check`."""

from pathlib import Path
from typing import Annotated

import typer

from c2s_cvx.cli.output import JsonOption, print_json, say


def command(
    problem: Annotated[Path, typer.Argument(help="A problem, as .npz or .mat.")],
    answer: Annotated[Path, typer.Argument(help="A file with theta, P and U; or A, B and H; or x.")],
    tol: Annotated[float, typer.Option(help="The largest relative error that passes.")] = 1e-6,
    exact: Annotated[bool, typer.Option("--exact", help="Prove the bounds in rational arithmetic.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Prove an answer right or wrong, and say what is wrong with it."""
    from c2s_cvx.testing.verdicts.checking import check

    report = check(problem, answer, tol, exact=exact)
    if as_json:
        print_json(report.to_dict())
    else:
        say(report)
    if not report.passed:
        raise typer.Exit(1)
