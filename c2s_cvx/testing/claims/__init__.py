"""One catalogue of what both papers, and this package, claim. `c2s-cvx verify` and pytest both run it.

`CLAIMS` maps each name to its `Claim`.

>>> CLAIMS["lipschitz"].verify(examples=5, seed=1).verdict
'holds'
"""

import difflib
import fnmatch
from collections.abc import Iterable

from c2s_cvx._support.validation import choice
from c2s_cvx.losses import LOSSES
from c2s_cvx.testing.claims import duality, hierarchical, laws, split
from c2s_cvx.testing.claims.claim import EXAMPLES, Claim, Comparison, Erratum, Result

__all__ = ["CLAIMS", "EXAMPLES", "Claim", "Comparison", "Erratum", "Result", "select"]

CLAIMS: dict[str, Claim] = {
    entry.name: entry
    for module in (hierarchical, duality, split)
    for entry in vars(module).values()
    if isinstance(entry, Claim)
} | {entry.name: entry for entry in laws.LAWS}


def select(names: Iterable[str] = (), loss: str | None = None) -> list[Claim]:
    """Some claims of the catalogue.

    Parameters
    ----------
    names : str or iterable of str
        Names, or patterns with `*`. By default, all claims.
    loss : str, optional
        Only the claims about this loss.

    Returns
    -------
    list of Claim

    Examples
    --------
    >>> [claim.name for claim in select("lemma-*", loss="squared")]
    ['lemma-3']
    """
    chosen: dict[str, Claim] = {}
    for pattern in ([names] if isinstance(names, str) else list(names)) or ["*"]:
        if not (matches := fnmatch.filter(CLAIMS, pattern)):
            nearest = ", ".join(difflib.get_close_matches(pattern, CLAIMS, cutoff=0))
            raise ValueError(f"no claim is named {pattern!r}. The nearest are {nearest}")
        chosen |= {name: CLAIMS[name] for name in matches}
    if loss is None:
        return list(chosen.values())
    choice("loss", loss, LOSSES)
    if not (about := [entry for entry in chosen.values() if loss in entry.losses]):
        raise ValueError(f"none of these claims is about the {loss} loss: {', '.join(chosen)}")
    return about
