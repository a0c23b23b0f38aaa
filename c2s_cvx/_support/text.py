"""Keeping users' text as text."""

from typing import Any


def printable(value: Any) -> str:
    """`str(value)` with control characters spelled out, so that it cannot steer a terminal. Newlines stay."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text
    )
