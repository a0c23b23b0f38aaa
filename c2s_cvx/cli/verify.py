"""`c2s-cvx verify`: run the catalogue of claims."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from c2s_cvx.cli.output import JsonOption, print_json, print_table, say_wrapped

if TYPE_CHECKING:
    from c2s_cvx.testing.claims import Comparison, Result


def command(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="CLAIM", help="Names, or patterns such as 'split-*'. All by default."),
    ] = None,
    examples: Annotated[
        int, typer.Option(help="Examples for each claim and loss. Slow claims take a share of them.")
    ] = 20,
    seed: Annotated[int, typer.Option(help="The same seed draws the same examples.")] = 0,
    loss: Annotated[
        str | None, typer.Option(help="Only the claims about this loss, such as logistic.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Test what the papers and the package claim. Exits 0 if every claim behaves as catalogued.

    A true claim must hold on every example. Where the printed statement is false, a misprint or vacuous,
    its example must still show that, and the correction must hold. Name a claim to see it in full.
    """
    from c2s_cvx._support.progress import track
    from c2s_cvx.testing.claims import select

    claims = select(names or (), loss)
    results = [claim.verify(examples, seed, loss) for claim in track(claims, len(claims), "Claims")]
    failed = [result for result in results if not result.passed]
    if as_json:
        entries = [_entry(result) for result in results]
        print_json(
            {"passed": not failed, "examples": examples, "seed": seed, "loss": loss, "claims": entries}
        )
    else:
        print_table(("claim", "examples", "worst margin", "verdict"), map(_row, results))
        for result in results if names else failed:
            say_wrapped(f"\n{result}")
        say_wrapped(f"\n{_summary(results, seed, detailed=bool(names))}")
    if failed:
        raise typer.Exit(1)


def _row(result: "Result") -> tuple[Any, ...]:
    margin = "" if result.worst is None else f"{result.worst.margin + 0.0:.1e}"
    return result.claim.name, result.examples, margin, result.verdict


def _summary(results: list["Result"], seed: int, detailed: bool) -> str:
    passed = [result.claim for result in results if result.passed]
    lines = [f"{len(passed)} of {len(results)} claims behave as catalogued (seed {seed})."]
    if not detailed and (errata := [claim.erratum for claim in passed if claim.erratum]):
        kinds = Counter(erratum.kind for erratum in errata)
        causes = {erratum.cause for erratum in errata if erratum.kind == "false"}
        lines += [
            f"False as printed: {kinds['false']} (distinct causes: {len(causes)}). "
            f"Misprints: {kinds['misprint']}. Vacuous: {kinds['vacuous']}.",
            "`c2s-cvx verify CLAIM` shows what is printed, the example and the correction.",
        ]
    return "\n".join(lines)


def _entry(result: "Result") -> dict[str, Any]:
    claim = result.claim
    return {
        "name": claim.name,
        "source": claim.source,
        "statement": claim.statement,
        "losses": result.losses,
        "verdict": result.verdict,
        "passed": result.passed,
        "examples": result.examples,
        "worst": _comparison(result.worst),
        "erratum": claim.erratum
        and {
            "kind": claim.erratum.kind,
            "cause": claim.erratum.cause,
            "printed": claim.erratum.printed,
            "counterexample": claim.erratum.counterexample,
            "values": _comparison(result.counterexample),
        },
        "failure": result.failure,
        "case": None if result.case is None else repr(result.case),
        "seconds": result.seconds,
    }


def _comparison(comparison: "Comparison | None") -> dict[str, Any] | None:
    if comparison is None:
        return None
    values = {name: float(getattr(comparison, name)) for name in ("computed", "claimed", "margin")}
    return asdict(comparison) | values
