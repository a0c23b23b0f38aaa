"""`c2s-cvx check`, `crosscheck` and `verify`: of an answer, a solver and the catalogue of claims."""

import json
import os
import pkgutil
import re
import sys
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from c2s_cvx.cli.options import Json, given, require_writable
from c2s_cvx.cli.output import conclude, diverted_stdout, fields_of, print_table, prose, say

_TARGETS = (
    "What the function is: solver, gradient, or prox- and a term's name; for SPLIT, split, split-gradient, "
    "split-A, split-B, split-H or prox-split."
)
_SWITCHES = "Widen or narrow what is drawn, such as unit_orders=2, zero_lambdas=false or sample_weights=true."


@dataclass
class Judging:
    """What counts as a right answer."""

    tol: Annotated[float, Option(help="The largest error that passes, as a share of the optimum.")] = 1e-6
    atol: Annotated[float, Option(help="An absolute error that passes too. An optimum of 0 needs one.")] = 0.0
    max_excess: Annotated[
        float, Option(help="SPLIT: how far above the best known point an answer may be.")
    ] = 0.1
    reference: Annotated[
        str | None, Option(help="module:function, which builds your own CVXPY model of a problem.")
    ] = None

    def loaded(self) -> dict[str, Any]:
        """The options, with the reference as a function."""
        return vars(self) | {"reference": self.reference and _load_function("--reference", self.reference)}


@dataclass
class Effort:
    """How many problems a cross-check runs, and which."""

    seed: Annotated[int, Option(help="The same seed gives the same problems.")] = 0
    examples: Annotated[int, Option(help="How many problems to draw.")] = 60
    catalogue: Annotated[bool, Option(help="Run the named hard cases.")] = True
    max_failures: Annotated[int, Option(help="Stop after this many failures.")] = 10
    max_shrinks: Annotated[int, Option(help="Runs to spend on shrinking a failure.")] = 300


def check(
    problem: Annotated[Path, Argument(help="A problem, as .npz or .mat.")],
    answer: Annotated[Path, Argument(help="A file with each term's weights by name; for SPLIT, A, B and H.")],
    judging: Judging,
    exact: Annotated[bool, Option("--exact", help="Prove the bounds in rational arithmetic.")] = False,
    restarts: Annotated[int, Option(help="SPLIT: random starts in the search for a better point.")] = 8,
    as_json: Json = False,
) -> None:
    """Prove an answer right or wrong, and say what is wrong with it."""
    import c2s_cvx as c2s

    with diverted_stdout():  # what the user's code prints must not mix with the result
        report = c2s.check(problem, answer, exact=exact, restarts=restarts, **judging.loaded())
    conclude(report.to_dict() if as_json else report, report.passed)


def crosscheck(
    judging: Judging,
    effort: Effort,
    solver: Annotated[
        str | None, Argument(help="module:function. The module may be in the current folder.")
    ] = None,
    program: Annotated[
        str | None, Option("--command", help="Or a program, run with no shell: 'prog {problem} {answer}'.")
    ] = None,
    timeout: Annotated[float, Option(help="Seconds that the program may take per run.")] = 60.0,
    suffix: Annotated[str, Option("--format", help="The program's files: mat or npz.")] = "mat",
    target: Annotated[str, Option(help=_TARGETS)] = "solver",
    like: Annotated[
        Path | None,
        Option(help="A saved problem whose terms and loss the cases have. Default: the paper's model."),
    ] = None,
    problems: Annotated[
        list[Path] | None,
        Option("--problem", metavar="PATH", help="A saved problem to run too. Repeat it for more."),
    ] = None,
    loss: Annotated[
        str | None, Option(help="squared, logistic, huber, poisson or hinge. Default: that of --like.")
    ] = None,
    switches: Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help=_SWITCHES)] = None,
    save: Annotated[Path | None, Option(help="Write the smallest failing problem here (.npz, .mat).")] = None,
    as_json: Json = False,
) -> None:
    """Run a solver on hard problems. A failure is shrunk to a small one."""
    import c2s_cvx as c2s
    from c2s_cvx.files.arrays import suffix_of
    from c2s_cvx.testing import Program

    if (solver is None) == (program is None):
        raise ValueError("give either module:function or --command 'prog {problem} {answer}'")
    if save:
        suffix_of(save)
        require_writable(save)
    drawn = dict(map(_switch, switches or ())) | given(loss=loss)
    options: Any = vars(effort) | {
        "target": target,
        "like": like and c2s.load_problem(like),
        "problems": [c2s.load_problem(path) for path in problems or ()],
    }
    clashes = drawn.keys() & {"solver", *vars(judging), *options}
    if clashes:
        raise ValueError(f"--set cannot set {min(clashes)}, which has an option of its own")
    with diverted_stdout():  # what the solver prints must not mix with the result
        if program is None:
            function = _load_function("the solver", str(solver))
        else:
            function = Program(program, timeout=timeout, format=suffix)
        result = c2s.crosscheck(function, **judging.loaded(), **options, **drawn)
    try:
        conclude(result.to_dict() if as_json else result, result.passed)
    finally:  # after the report, which a failure to save must not cost
        if save and result.smallest:
            result.save(save)
            say(f"Saved the smallest failure to {save}", error=True)


def _load_function(role: str, name: str) -> Any:
    """The object that "module:function" names. The module may be in the current folder."""
    if not re.fullmatch(r"[^/\\:]+(?<!\.py):.+", name):
        raise ValueError(f"{role} must be module:function, as in my_module:my_function, not {name!r}")
    if os.getcwd() not in sys.path:  # as `python -m` has it
        sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot load {name!r}: {type(error).__name__}: {error}") from None


def _switch(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"--set takes NAME=VALUE, not {text!r}")
    name = name.strip().replace("-", "_")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value


def verify(
    names: Annotated[
        list[str] | None,
        Argument(metavar="CLAIM", help="Names, or patterns such as 'split-*'. All by default."),
    ] = None,
    examples: Annotated[
        int, Option(help="Examples for each claim and loss. Slow claims take a share of them.")
    ] = 20,
    seed: Annotated[int, Option(help="The same seed draws the same examples.")] = 0,
    loss: Annotated[str | None, Option(help="Only the claims about this loss, such as logistic.")] = None,
    as_json: Json = False,
) -> None:
    """Test what the papers and the package claim. Exits 0 if every claim behaves as catalogued.

    A true claim must hold on every example. Where the printed statement is false, a misprint or vacuous,
    its example must still show that, and the correction must hold. Name a claim to see it in full.
    """
    from c2s_cvx._support.text import track
    from c2s_cvx.testing.claims import select

    claims = select(names or (), loss)
    results = [claim.verify(examples, seed, loss) for claim in track(claims, len(claims), "Claims")]
    failed = [result for result in results if not result.passed]
    report: Any
    if as_json:
        entries = [_entry(result) for result in results]
        report = {"passed": not failed, "examples": examples, "seed": seed, "loss": loss, "claims": entries}
    else:
        print_table(("claim", "examples", "worst margin", "verdict"), map(_row, results))
        paragraphs = [*(results if names else failed), _summary(results, seed, detailed=bool(names))]
        report = "\n".join(prose(f"\n{each}") for each in paragraphs)
    conclude(report, not failed)


def _row(result: Any) -> tuple[Any, ...]:
    margin = "" if result.worst is None else f"{result.worst.margin + 0.0:.1e}"
    return result.claim.name, result.examples, margin, result.verdict


def _summary(results: list[Any], seed: int, detailed: bool) -> str:
    passed = [result.claim for result in results if result.passed]
    summary = f"{len(passed)} of {len(results)} claims behave as catalogued (seed {seed})."
    errata = [claim.erratum for claim in passed if claim.erratum]
    if detailed or not errata:
        return summary
    kinds = Counter(erratum.kind for erratum in errata)
    causes = {erratum.cause for erratum in errata if erratum.kind == "false"}
    return (
        f"{summary}\nFalse as printed: {kinds['false']} (distinct causes: {len(causes)}). "
        f"Misprints: {kinds['misprint']}. Vacuous: {kinds['vacuous']}.\n"
        "`c2s-cvx verify CLAIM` shows what is printed, the example and the correction."
    )


def _entry(result: Any) -> dict[str, Any]:
    erratum = result.claim.erratum
    return {
        **fields_of(result.claim, "name", "source", "statement"),
        **fields_of(result, "losses", "verdict", "passed", "examples", "failure", "seconds"),
        "worst": _comparison(result.worst),
        "erratum": erratum
        and {
            **fields_of(erratum, "kind", "cause", "printed", "counterexample"),
            "values": _comparison(result.counterexample),
        },
        "case": None if result.case is None else repr(result.case),
    }


def _comparison(comparison: Any) -> dict[str, Any] | None:
    return comparison and asdict(comparison) | {
        name: float(getattr(comparison, name)) for name in ("computed", "claimed", "margin")
    }
