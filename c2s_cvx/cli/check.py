"""`c2s-cvx check`."""

from pathlib import Path
from typing import Annotated

import typer

from c2s_cvx.cli.judging import AtolOption, MaxExcessOption, ReferenceOption, TolOption, load_function
from c2s_cvx.cli.output import JsonOption, diverted_stdout, print_json, say


def command(
    problem: Annotated[Path, typer.Argument(help="A problem, as .npz or .mat.")],
    answer: Annotated[
        Path, typer.Argument(help="A file with each term's weights by name; for SPLIT, A, B and H.")
    ],
    tol: TolOption = 1e-6,
    atol: AtolOption = 0.0,
    exact: Annotated[bool, typer.Option("--exact", help="Prove the bounds in rational arithmetic.")] = False,
    reference: ReferenceOption = None,
    max_excess: MaxExcessOption = 0.1,
    restarts: Annotated[int, typer.Option(help="SPLIT: random starts in the search for a better point.")] = 8,
    as_json: JsonOption = False,
) -> None:
    """Prove an answer right or wrong, and say what is wrong with it."""
    from c2s_cvx.testing.verdicts.checking import check

    with diverted_stdout():  # what the user's code prints must not mix with the result
        build = None if reference is None else load_function("--reference", reference)
        report = check(
            problem,
            answer,
            tol,
            atol=atol,
            exact=exact,
            reference=build,
            max_excess=max_excess,
            restarts=restarts,
        )
    if as_json:
        print_json(report.to_dict())
    else:
        say(report)
    if not report.passed:
        raise typer.Exit(1)
