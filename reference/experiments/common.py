"""The options and the output that every experiment shares."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure


def parser(description: str) -> argparse.ArgumentParser:
    """A command line with `--out` and `--seed`."""
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    options.add_argument("--out", type=Path, default=Path("results"), help="folder for figures and tables")
    options.add_argument("--seed", type=int, default=0, help="seed of the data and of every random choice")
    return options


def destination(folder: Path, name: str) -> Path:
    """Where to write one result."""
    folder.mkdir(parents=True, exist_ok=True)
    print(f"writing {folder / name}")
    return folder / name


def save(figure: Figure, folder: Path, name: str) -> None:
    """Write a figure as a PNG small enough for the docs."""
    figure.savefig(destination(folder, f"{name}.png"), dpi=90)
