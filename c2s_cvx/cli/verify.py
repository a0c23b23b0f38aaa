"""`c2s-cvx verify`: run the catalogue of claims."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from c2s_cvx.cli.options import Json
from c2s_cvx.cli.output import conclude, fields_of, print_table, prose

if TYPE_CHECKING:
    from c2s_cvx.testing.claims import Comparison, Result


def command(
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
    from c2s_cvx._support.progress import track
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


def _row(result: "Result") -> tuple[Any, ...]:
    margin = "" if result.worst is None else f"{result.worst.margin + 0.0:.1e}"
    return result.claim.name, result.examples, margin, result.verdict


def _summary(results: list["Result"], seed: int, detailed: bool) -> str:
    passed = [result.claim for result in results if result.passed]
    lines = [f"{len(passed)} of {len(results)} claims behave as catalogued (seed {seed})."]
    errata = [claim.erratum for claim in passed if claim.erratum]
    if errata and not detailed:
        kinds = Counter(erratum.kind for erratum in errata)
        causes = {erratum.cause for erratum in errata if erratum.kind == "false"}
        lines += [
            f"False as printed: {kinds['false']} (distinct causes: {len(causes)}). "
            f"Misprints: {kinds['misprint']}. Vacuous: {kinds['vacuous']}.",
            "`c2s-cvx verify CLAIM` shows what is printed, the example and the correction.",
        ]
    return "\n".join(lines)


def _entry(result: "Result") -> dict[str, Any]:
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


def _comparison(comparison: "Comparison | None") -> dict[str, Any] | None:
    if comparison is None:
        return None
    values = {name: float(getattr(comparison, name)) for name in ("computed", "claimed", "margin")}
    return asdict(comparison) | values
