"""Cross-checking proximal operators: argmin over x of ½‖x − z‖² + threshold·penalty(x)."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from hypothesis import strategies as st

from c2s_cvx import prox
from c2s_cvx._support.validation import EPSILON, Array, Indices, choice
from c2s_cvx.testing import seeded, strategies
from c2s_cvx.testing.cases.scopes import SplitScope
from c2s_cvx.testing.cases.shrinking import Reducer, significant, unit_of
from c2s_cvx.testing.crosschecks.findings import Arguments, Finding, Outcome
from c2s_cvx.testing.crosschecks.targets import Case, Target, compare
from c2s_cvx.testing.verdicts.answers import read_parts

_PATTERNS = ("ordinary", "some zero entries", "a zero row and column", "all zero", "ties", "mixed sizes")
_LEVELS = {"": 1.0, "threshold 0": 0.0, "a small threshold": 0.01, "a large threshold": 100.0}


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


class Prox(Target):
    """prox(z, threshold) for the penalty on "theta", "P" or "U"; prox(z, threshold, p, r) for "split"."""

    reducer = _ArrayReducer()

    def __init__(self, block: str, switches: dict[str, Any]) -> None:
        for name in switches:
            known = ("max_features", "unit_orders") + (("p", "q") if block == "split" else ())
            choice("a switch for a proximal operator", name, known)
        self.block, self.scope = block, SplitScope.of(switches)
        self.exponents = self.scope.exponents if block == "split" else [(2, 2)]

    def _inputs(
        self, seed: int, shape: tuple[int, int], pattern: str, level: float, unit: float, exponents: Any
    ) -> Arguments:
        random, (p, q) = np.random.default_rng(seed), exponents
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
        r, size = p * q / (p + q), 10.0 ** (unit * self.scope.unit_orders)
        z = size * (z if self.block in ("P", "U") else z[:, 0].copy())
        inputs = {"z": z, "threshold": level * size ** (2 - r)}
        return inputs | {"p": p, "r": r} if self.block == "split" else inputs

    def named_cases(self, seed: int) -> Iterator[Case]:
        cases = {pattern: ((5, 4), pattern, 1.0, 0) for pattern in _PATTERNS}
        cases |= {name: ((5, 4), "ordinary", level, 0) for name, level in _LEVELS.items() if name}
        cases["zeros at threshold 0"] = ((5, 4), "a zero row and column", 0.0, 0)
        shapes = {"one feature": (1, 4), "one column": (5, 1), "square": (4, 4)}
        cases |= {name: (shape, "ordinary", 0.5, 0) for name, shape in shapes.items()}
        if self.scope.unit_orders:
            cases |= {"tiny z": ((5, 4), "ordinary", 0.5, -1), "huge z": ((5, 4), "ordinary", 0.5, 1)}
        for (p, q), (name, recipe) in product(self.exponents, cases.items()):
            name += f", p = {p}, q = {q}" if self.block == "split" else ""
            yield Case(name, self._inputs(seed, *recipe, (p, q)))

    def drawn_cases(self, examples: int, seed: int, small: bool = False) -> Iterator[Case]:
        strategy = st.builds(
            self._inputs,
            strategies.seeds(),
            st.tuples(st.integers(1, 3 if small else min(self.scope.max_features, 99)), st.integers(1, 4)),
            st.sampled_from(_PATTERNS[:1] * 4 + _PATTERNS),
            st.integers(0, 25).map(lambda tenths: tenths / 10),
            st.sampled_from((0, 0, 0.5, -0.5, 1, -1)),
            st.sampled_from(self.exponents),
        )
        for number, inputs in enumerate(seeded.sample(strategy, examples, seed), 1):
            yield Case(f"drawn {number}", inputs)

    def arguments(self, case: Case) -> Arguments:
        return case.subject

    def shapes(self, arguments: Arguments) -> dict[str, tuple[int, ...]]:
        return {"x": arguments["z"].shape}

    def _right(self, z: Array, threshold: float, **exponents: Any) -> Array:
        if self.block == "split":
            return prox.norm_power_threshold(z, threshold, **exponents)
        if self.block == "theta":
            return prox.soft_threshold(z, threshold)
        return prox.group_soft_threshold(z, threshold, axis=int(self.block == "P"))

    def judge(self, arguments: Arguments, answer: Any, tol: float, explain: bool) -> Finding:
        z, threshold = arguments["z"], arguments["threshold"]
        noise = (tol + 8 * EPSILON) * np.abs(z).max() if z.any() else tol * threshold

        def matches(right: Array) -> bool:
            return compare(answer, {"x": right}, 0.0, noise).outcome == Outcome.PASSED

        finding = compare(answer, {"x": (right := self._right(**arguments))}, 0.0, noise)
        if finding.outcome != Outcome.WRONG:
            return finding
        if self.block == "split":  # not convex, so two far-apart points can tie
            values = [
                0.5 * np.square(x - z).sum() + threshold * np.linalg.norm(x, arguments["p"]) ** arguments["r"]
                for x in (*read_parts(answer, self.shapes(arguments)), right)
            ]
            if values[0] <= values[1] * (1 + max(tol**2, 16 * EPSILON)):
                return Finding(Outcome.PASSED, "right")
        others = {
            f"the threshold were {name}": self._right(**arguments | {"threshold": factor * threshold})
            for name, factor in (("halved", 0.5), ("doubled", 2.0))
        }
        if z.ndim == 2:
            others["the groups lay along the other axis"] = self._right(z.T, threshold).T
            others["each entry were a group"] = prox.soft_threshold(z, threshold)
        causes = [cause for cause, other in others.items() if other.any() and matches(other)]
        return replace(
            finding, message=finding.message + "".join(f". It would be right if {c}" for c in causes[:1])
        )
