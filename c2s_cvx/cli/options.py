"""Options that the commands on tables share."""

from pathlib import Path
from typing import Annotated, Any

import typer

Target = Annotated[str | None, typer.Option(help="The column to predict.")]
Attribute = Annotated[str | None, typer.Option(help="The column of attribute ids.")]
User = Annotated[str | None, typer.Option(help="The column of user ids.")]
Weight = Annotated[str | None, typer.Option(help="A column of sample weights.")]
Features = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMNS", help="The features, after spaces or commas. By default all but ids."),
]
Categorical = Annotated[
    list[str] | None, typer.Option(metavar="COLUMNS", help="Features to take as categories, not numbers.")
]
Intercept = Annotated[bool, typer.Option(help="Add a column of ones.")]
Lambdas = Annotated[
    tuple[float, float, float] | None, typer.Option(metavar="L1 L2 L3", help="The three penalties.")
]
Tolerance = Annotated[float, typer.Option(help="The relative gap to certify.")]
Separator = Annotated[str | None, typer.Option("--sep", help="The separator; by default the header's.")]
Decimal = Annotated[str, typer.Option(help="The decimal mark.")]
TextEncoding = Annotated[str, typer.Option(help="The text encoding.")]
SkipRows = Annotated[int, typer.Option(min=0, help="Lines above the header.")]

LISTS = ("--features", "--categorical", "--group-by", "--view")
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="For a folder: a Dask scheduler to use, instead of a local cluster."
    ),
]


def repeat_list_options(arguments: list[str]) -> list[str]:
    """`--features a b` as `--features a --features b`, which is the only form the parser knows."""
    result: list[str] = []
    current = None
    for argument in arguments:
        if argument.startswith("-"):
            current = argument if argument in LISTS else None
        elif current and result[-1] != current:
            result.append(current)
        result.append(argument)
    return result


def names(values: list[str] | None) -> list[str]:
    """Column names from a list option. Commas separate them, and quotes protect a comma in a name."""
    import csv

    return [
        name.strip()
        for row in csv.reader(values or [], skipinitialspace=True)
        for name in row
        if name.strip()
    ]


def require_writable(out: Path | None, *inputs: Path | None) -> None:
    """Fail before the work, not after it, and never overwrite an input."""
    if out is None:
        return
    if out.is_dir() or not out.parent.is_dir():
        raise ValueError(
            f"cannot write {out}: {'it is a folder' if out.is_dir() else 'its folder does not exist'}"
        )
    if any(path and path.exists() and out.exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"--out {out} is also an input, which would be lost. Choose another name")


def refuse(context: str, **given: Any) -> None:
    """Refuse options that would otherwise be ignored in silence."""
    for name, value in given.items():
        if value:
            raise ValueError(f"--{name.replace('_', '-')} does not apply {context}")
