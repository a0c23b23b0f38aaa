"""Cross-checking proximal operators: argmin over x of ½‖x − z‖² + threshold·penalty(x)."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from hypothesis import strategies as st

from c2s_cvx import prox
from c2s_cvx._support.validation import EPSILON, Array, Indices, choice
from c2s_cvx.penalties import L1, SumOfNorms
from c2s_cvx.testing import seeded, strategies
from c2s_cvx.testing.cases.models import TermPattern
from c2s_cvx.testing.cases.recipes import draw_penalty
from c2s_cvx.testing.cases.scopes import Scope, SplitScope
from c2s_cvx.testing.cases.shrinking import Reducer, significant, unit_of
from c2s_cvx.testing.crosschecks.findings import Arguments, Finding, Outcome
from c2s_cvx.testing.crosschecks.suites import Case
from c2s_cvx.testing.crosschecks.targets import Target, compare
from c2s_cvx.testing.verdicts.answers import read_parts
from c2s_cvx.testing.verdicts.checking import Judge

_PATTERNS = ("ordinary", "some zero entries", "a zero row and column", "all zero", "ties", "mixed sizes")
_LEVELS = {"threshold 0": 0.0, "a small threshold": 0.01, "a large threshold": 100.0}


class _ArrayReducer(Reducer):
    def sizes(self, subject: Arguments) -> dict[str, int]:
        return dict(zip(("features", "columns"), subject["z"].shape, strict=False))

    def restricted(self, subject: Arguments, dimension: str, kept: Indices) -> Iterator[Any]:
        yield subject | {"z": subject["z"].take(kept, axis=int(dimension == "columns"))}

    def plainer(self, subject: Arguments) -> Iterator[tuple[str, Any]]:
        if (unit := unit_of(subject["z"])) != 1:
            threshold = subject["threshold"] / unit ** (2 - subject.get("r", 1))
            yield "units far from 1", subject | {"z": subject["z"] / unit, "threshold": threshold}

    def rounded(self, subject: Arguments, digits: int) -> Any:
        threshold = float(significant(subject["threshold"], digits))
        return subject | {"z": significant(subject["z"], digits), "threshold": threshold}


class _Prox(Target):
    """prox(z, threshold, ...). Each of `variants` gives the further arguments of one family of cases."""

    is_vector: bool
    variants: list[dict[str, Any]]

    def __init__(self, switches: dict[str, Any], scope: type[Scope], *more_switches: str) -> None:
        for name in switches:
            choice("a switch for a proximal operator", name, ("max_features", "unit_orders", *more_switches))
        self.scope: Any = scope.of(switches)

    @abstractmethod
    def right(self, z: Array, threshold: float, **others: Any) -> Array:
        """The right value."""

    def misreadings(self, z: Array, threshold: float, **others: Any) -> dict[str, Array]:
        """What the usual mistakes would give."""
        factors = {"halved": 0.5, "doubled": 2.0}
        return {
            f"the threshold were {name}": self.right(z, factors[name] * threshold, **others)
            for name in factors
        }

    def ties(self, x: Array, arguments: Arguments, tol: float) -> bool:
        """Whether x is another minimiser."""
        return False

    def _inputs(
        self, seed: int, shape: tuple[int, int], pattern: str, level: float, unit: float, variant: Any
    ) -> Arguments:
        random = np.random.default_rng(seed)
        z = random.standard_normal((min(shape[0], self.scope.max_features), shape[1]))
        match pattern:
            case "some zero entries":
                z *= random.random(z.shape) < 0.6
            case "a zero row and column":
                z[-1], z[:, -1] = 0.0, 0.0
            case "all zero":
                z *= 0.0
            case "ties":
                z = np.round(z)
            case "mixed sizes":
                z *= 10.0 ** random.integers(-3, 3, z.shape)
        size = 10.0 ** (unit * self.scope.unit_orders)
        threshold = level * size ** (2 - variant.get("r", 1))
        return {"z": size * (z[:, 0] if self.is_vector else z), "threshold": threshold, **variant}

    def named_cases(self, seed: int) -> Iterator[Case]:
        cases = {pattern: ((5, 4), pattern, 1.0, 0) for pattern in _PATTERNS}
        cases |= {name: ((5, 4), "ordinary", level, 0) for name, level in _LEVELS.items()}
        cases["zeros at threshold 0"] = ((5, 4), "a zero row and column", 0.0, 0)
        shapes = {"one feature": (1, 4), "one column": (5, 1), "square": (4, 4)}
        cases |= {name: (shape, "ordinary", 0.5, 0) for name, shape in shapes.items()}
        if self.scope.unit_orders:
            cases |= {"tiny z": ((5, 4), "ordinary", 0.5, -1), "huge z": ((5, 4), "ordinary", 0.5, 1)}
        for variant, (name, (shape, pattern, level, unit)) in product(self.variants, cases.items()):
            name += "".join(f", {key} = {value:.3g}" for key, value in variant.items())
            yield Case(name, self._inputs(seed, shape, pattern, level, unit, variant), seed)

    def drawn_cases(self, examples: int, seed: int, small: bool = False) -> Iterator[Case]:
        strategy = st.tuples(
            strategies.seeds(),
            st.tuples(st.integers(1, 3 if small else min(self.scope.max_features, 99)), st.integers(1, 4)),
            st.sampled_from(_PATTERNS[:1] * 4 + _PATTERNS),
            st.integers(0, 25).map(lambda tenths: tenths / 10),
            st.sampled_from((0, 0, 0.5, -0.5, 1, -1)),
            st.sampled_from(self.variants),
        )
        for number, recipe in enumerate(seeded.sample(strategy, examples, seed), 1):
            yield Case(f"drawn {number}", self._inputs(*recipe), recipe[0])

    def reducer(self, case: Case) -> Reducer:
        return _ArrayReducer()

    def arguments(self, case: Case) -> Arguments:
        return case.subject

    def shapes(self, arguments: Arguments) -> dict[str, tuple[int, ...]]:
        return {"x": arguments["z"].shape}

    def untested(self) -> list[str]:
        return ["infinite thresholds", *["units far from 1"] * (not self.scope.unit_orders)]

    def judge(self, case: Case, arguments: Arguments, answer: Any, judge: Judge, explain: bool) -> Finding:
        z, tol = arguments["z"], judge.tolerance.tol
        noise = (tol + 8 * EPSILON) * np.abs(z).max() if z.any() else tol * arguments["threshold"]
        try:
            (x,) = read_parts(answer, self.shapes(arguments))
        except ValueError as error:
            return Finding(Outcome.INVALID, f"invalid: {error}")
        finding = compare({"x": x}, {"x": self.right(**arguments)}, 0.0, noise)
        if not finding.failed or self.ties(x, arguments, tol):
            return Finding(Outcome.PASSED, "right")
        for cause, other in self.misreadings(**arguments).items():
            if other.any() and np.abs(x - other).max() <= noise:
                return replace(finding, message=f"{finding.message}. It would be right if {cause}")
        return finding


class TermProx(_Prox):
    """prox(z, threshold) for a term's penalty and sign constraint, then any `blocks` and `weights`."""

    def __init__(self, term: TermPattern, switches: dict[str, Any]) -> None:
        super().__init__(switches, Scope)
        self.term, self.is_vector, self.variants = term, term.level is None, [{}]

    def arguments(self, case: Case) -> Arguments:
        z = case.subject["z"]
        penalty = draw_penalty(
            np.random.default_rng(case.seed), self.term, np.zeros(len(z), bool), z.size // len(z)
        )
        if not isinstance(penalty, SumOfNorms):
            return case.subject
        given = {name: getattr(penalty, name, None) for name in ("blocks", "weights")}
        if given["weights"] is not None and isinstance(penalty, L1):
            given["weights"] = given["weights"].reshape(z.shape)
        return case.subject | {name: value for name, value in given.items() if value is not None}

    def right(self, z: Array, threshold: float, **others: Any) -> Array:
        penalty: Any = self.term.penalty
        Z = z.reshape(len(z), -1)
        if others:
            penalty = type(penalty)(1.0, **others).for_shape(Z.shape)
        return penalty.prox(np.maximum(Z, 0.0) if self.term.nonnegative else Z, threshold).reshape(z.shape)

    def misreadings(self, z: Array, threshold: float, **others: Any) -> dict[str, Array]:
        readings = super().misreadings(z, threshold, **others)
        if z.ndim == 2 and not others:
            readings["the groups lay along the other axis"] = self.right(z.T, threshold).T
        if "weights" in others:
            readings["the weights were all 1"] = self.right(z, threshold, **others | {"weights": None})
        return readings | {"each entry were a group": prox.soft_threshold(z, threshold)}


class SplitProx(_Prox):
    """prox(z, threshold, p, r) for ‖x‖_p^r."""

    is_vector = True

    def __init__(self, switches: dict[str, Any]) -> None:
        super().__init__(switches, SplitScope, "p", "q")
        self.variants = [{"p": p, "r": p * q / (p + q)} for p, q in self.scope.exponents]

    def right(self, z: Array, threshold: float, **others: Any) -> Array:
        return prox.norm_power_threshold(z, threshold, **others)

    def ties(self, x: Array, arguments: Arguments, tol: float) -> bool:
        """The penalty is not convex, so two points far apart can both be best."""
        z, threshold, p, r = arguments.values()
        given, best = (
            0.5 * np.square(each - z).sum() + threshold * np.linalg.norm(each, p) ** r
            for each in (x, self.right(**arguments))
        )
        return given <= best * (1 + max(tol**2, 16 * EPSILON))
