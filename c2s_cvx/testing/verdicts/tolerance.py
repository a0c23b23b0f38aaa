"""The one rule by which `check`, `crosscheck` and the assertions judge an error."""

from dataclasses import dataclass

from c2s_cvx._support.validation import number

DEFAULT_MAX_EXCESS = 0.1
_CONFIRMING_SHARE = 1 / 30


@dataclass(frozen=True)
class Tolerance:
    """An error passes if it is at most `tol` times the optimum, or at most `atol`. There is no other floor.

    A stationary SPLIT answer must also be within `max_excess` of the best known point.
    """

    tol: float
    atol: float = 0.0
    max_excess: float = DEFAULT_MAX_EXCESS

    def __post_init__(self) -> None:
        for name in ("tol", "atol", "max_excess"):
            value = number(name, getattr(self, name), zero=True, infinite=name == "max_excess")
            object.__setattr__(self, name, value)

    def allowed(self, objective: float) -> float:
        """The largest error that passes beside this objective."""
        return max(self.tol * objective, self.atol)

    def confirming(self, error: float) -> float:
        """The tolerance at which a cause of this relative error counts as confirmed.

        A borderline answer nearly solves anything nearby, so a cause must explain most of its error.
        """
        return min(self.tol, _CONFIRMING_SHARE * error)
