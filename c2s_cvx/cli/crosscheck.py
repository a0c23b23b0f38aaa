"""`c2s-cvx crosscheck`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from c2s_cvx.cli.judging import AtolOption, MaxExcessOption, ReferenceOption, TolOption, load_function
from c2s_cvx.cli.output import JsonOption, diverted_stdout, print_json, say

_TARGETS = (
    "What the function is: solver, gradient, or prox- and a term's name; for SPLIT, split, split-gradient, "
    "split-A, split-B, split-H or prox-split."
)
_SWITCHES = "Widen or narrow what is drawn, such as unit_orders=2, zero_lambdas=false or sample_weights=true."


def command(
    solver: Annotated[
        str | None, typer.Argument(help="module:function. The module may be in the current folder.")
    ] = None,
    program: Annotated[
        str | None, Option("--command", help="Or a program, run with no shell: 'prog {problem} {answer}'.")
    ] = None,
    like: Annotated[
        Path | None,
        Option(help="A saved problem whose terms and loss the cases have. Default: the paper's model."),
    ] = None,
    problems: Annotated[
        list[Path] | None,
        Option("--problem", metavar="PATH", help="A saved problem to run too. Repeat it for more."),
    ] = None,
    reference: ReferenceOption = None,
    timeout: Annotated[float, Option(help="Seconds that the program may take per run.")] = 60.0,
    suffix: Annotated[str, Option("--format", help="The program's files: mat or npz.")] = "mat",
    target: Annotated[str, Option(help=_TARGETS)] = "solver",
    loss: Annotated[
        str | None, Option(help="squared, logistic, huber, poisson or hinge. Default: that of --like.")
    ] = None,
    switches: Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help=_SWITCHES)] = None,
    tol: TolOption = 1e-6,
    atol: AtolOption = 0.0,
    max_excess: MaxExcessOption = 0.1,
    seed: Annotated[int, Option(help="The same seed gives the same problems.")] = 0,
    examples: Annotated[int, Option(help="How many problems to draw.")] = 60,
    catalogue: Annotated[bool, Option(help="Run the named hard cases.")] = True,
    max_failures: Annotated[int, Option(help="Stop after this many failures.")] = 10,
    max_shrinks: Annotated[int, Option(help="Runs to spend on shrinking a failure.")] = 300,
    save: Annotated[Path | None, Option(help="Write the smallest failing problem here (.npz, .mat).")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a solver on hard problems. A failure is shrunk to a small one."""
    from c2s_cvx.files.arrays import suffix_of
    from c2s_cvx.files.problems import load_problem
    from c2s_cvx.testing.crosschecks.crosschecking import crosscheck
    from c2s_cvx.testing.crosschecks.program import Program

    if (solver is None) == (program is None):
        raise ValueError("give either module:function or --command 'prog {problem} {answer}'")
    if save is not None and suffix_of(save) and not Path(os.path.realpath(save)).parent.is_dir():
        raise ValueError(f"--save: there is no folder {save.parent}")
    drawn: dict[str, Any] = dict(map(_switch, switches or ())) | ({"loss": loss} if loss else {})
    options: dict[str, Any] = {
        "tol": tol, "seed": seed, "target": target, "examples": examples,
        "catalogue": catalogue, "max_failures": max_failures, "max_shrinks": max_shrinks,
        "atol": atol, "max_excess": max_excess, "like": like and load_problem(like),
        "problems": [load_problem(path) for path in problems or ()],
    }  # fmt: skip
    if clashes := drawn.keys() & {"solver", "reference", *options}:
        raise ValueError(f"--set cannot set {min(clashes)}, which has an option of its own")
    with diverted_stdout():  # what the solver prints must not mix with the result
        function = (
            Program(program, timeout=timeout, format=suffix)
            if program is not None
            else load_function("the solver", solver or "")
        )
        build = None if reference is None else load_function("--reference", reference)
        result = crosscheck(function, reference=build, **options, **drawn)
    if as_json:
        print_json(result.to_dict())
    else:
        say(result)
    if save is not None and result.smallest:
        result.save(save)
        say(f"Saved the smallest failure to {save}", error=True)
    if not result.passed:
        raise typer.Exit(1)


def _switch(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set takes NAME=VALUE, not {text!r}")
    name = name.strip().replace("-", "_")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value
