"""Mistakes in the strengths, the norms, the ridges and the scales."""

from collections.abc import Iterator
from itertools import combinations, permutations
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Penalty, SumOfNorms
from c2s_cvx.testing.cases.declarations import summand_of_entries, with_weights
from c2s_cvx.testing.cases.paper import argument_name
from c2s_cvx.testing.verdicts.mistakes.mistake import Mistake, changed_terms, each_and_all, grouped_terms

_MAX_PERMUTED = 4  # terms; with more, only pairs are exchanged


class _GroupMax(Penalty):
    """`FeatureMax` along the other axis."""

    absolute = True
    _upright = FeatureMax(1.0)

    def norm(self, W: Array) -> float:
        return self._upright.norm(W.T)

    def dual_norm(self, G: Array) -> float:
        return self._upright.dual_norm(G.T)

    def prox(self, Z: Array, threshold: float) -> Array:
        return self._upright.prox(Z.T, threshold).T

    def expression(self, W: Any) -> Any:
        return self._upright.expression(W.T)


_OTHER_AXIS: dict[type, type[Penalty]] = {FeatureL2: GroupL2, GroupL2: FeatureL2, FeatureMax: _GroupMax}
_OTHER_NORM: dict[type, type[Penalty]] = {FeatureL2: FeatureMax, FeatureMax: FeatureL2}


def other_orders(problem: Problem) -> Iterator[Mistake]:
    """The right strengths, given to the wrong terms."""
    names = list(problem.strengths)
    orders = (
        list(permutations(names))[1:]
        if len(names) <= _MAX_PERMUTED
        else [
            tuple({one: other, other: one}.get(name, name) for name in names)
            for one, other in combinations(names, 2)
        ]
    )
    for order in orders:
        read = dict(zip(order, problem.strengths.values(), strict=True))
        strengths = {name: read[name] for name in names}
        clause = f"if the penalties are read in the order ({', '.join(order)}), not ({', '.join(names)})"
        yield Mistake("penalty order", clause, problem.replace(strengths=strengths), strengths=strengths)


def other_summand_weights(problem: Problem) -> Iterator[Mistake]:
    """Weights on the summands that should not be there, or should."""
    summed = {
        name: term.penalty for name, term in problem.terms.items() if isinstance(term.penalty, SumOfNorms)
    }
    sizes = {
        name: np.bincount(summand_of_entries(summed[name], problem.terms[name].shape).ravel())
        for name in summed
    }
    for phrase, names in each_and_all([name for name in summed if sizes[name].max() > 1]):
        clause = f"if each group of {phrase} is weighted by the square root of its size"
        if any(np.ptp(sizes[name]) for name in names):
            changes = {
                name: {
                    "penalty": with_weights(summed[name], summed[name].thresholds(1.0) * np.sqrt(sizes[name]))
                }
                for name in names
            }
            yield from changed_terms("group weights", clause, problem, changes)
        else:
            strengths = problem.strengths | {
                name: summed[name].strength * sizes[name].item(0) ** 0.5 for name in names
            }
            yield Mistake("group weights", clause, problem.replace(strengths=strengths), strengths=strengths)
    for phrase, names in each_and_all([name for name in summed if summed[name].weights is not None]):
        changes = {name: {"penalty": with_weights(summed[name], None)} for name in names}
        yield from changed_terms(
            "penalty weights ignored",
            f"if the weights in the penalty of {phrase} are ignored",
            problem,
            changes,
        )


def other_norms(problem: Problem) -> Iterator[Mistake]:
    """A norm that is taken along the wrong axis, over the wrong entries, or squared."""
    terms = {name: term for name, term in problem.terms.items() if 0 < term.strength < np.inf}
    grouped = [name for name in grouped_terms(problem) if name in terms]
    kinds: dict[str, type] = {name: type(term.penalty) for name, term in terms.items()}

    def renormed(cause: str, description: str, penalties: dict[str, Penalty]) -> Iterator[Mistake]:
        changes = {name: {"penalty": penalty} for name, penalty in penalties.items()}
        return changed_terms(cause, f"if {description}", problem, changes)

    for phrase, names in each_and_all([name for name in grouped if kinds[name] in _OTHER_AXIS]):
        cause = f"{phrase} on the wrong {'axes' if len(names) > 1 else 'axis'}"
        description = (
            f"the norms of {phrase} are taken along the other axis, with features and groups exchanged"
        )
        yield from renormed(
            cause, description, {name: _OTHER_AXIS[kinds[name]](terms[name].strength) for name in names}
        )
    for phrase, names in each_and_all([name for name in terms if kinds[name] is not L1]):
        description = f"the penalty of {phrase} is the 1-norm of the entries"
        yield from renormed(
            f"{phrase} not grouped", description, {name: L1(terms[name].strength) for name in names}
        )
    for name, term in terms.items():
        frobenius = BlockL2(term.strength, np.zeros(term.shape[0], np.intp))
        yield from renormed(
            f"{name} as one group", f"{name} has one 2-norm over all its entries", {name: frobenius}
        )
        if name in grouped and (kind := _OTHER_NORM.get(kinds[name])):
            description = f"the penalty of {name} is {kind.__name__}, not {kinds[name].__name__}"
            yield from renormed(f"{name} with another norm", description, {name: kind(term.strength)})
    plain = [name for name in terms if not terms[name].has_ridge]
    subsets = dict(each_and_all(plain)) | dict(each_and_all([name for name in plain if name in grouped]))
    for phrase, names in subsets.items():
        squared = {name: {"penalty": None, "ridge": terms[name].strength} for name in names}
        yield from changed_terms("squared norms", f"if the norms of {phrase} are squared", problem, squared)


def swapped_penalties(problem: Problem) -> Iterator[Mistake]:
    """Two terms with each other's kind of penalty, at their own strengths or at each other's."""
    for (name, term), (other_name, other) in combinations(problem.terms.items(), 2):
        if term.penalty and other.penalty and type(term.penalty) is not type(other.penalty):
            for words, (first, second) in (("penalties", (other, term)), ("norms", (term, other))):
                changes = {
                    name: {"penalty": other.penalty.with_strength(first.strength)},
                    other_name: {"penalty": term.penalty.with_strength(second.strength)},
                }
                clause = f"if {name} and {other_name} have each other's {words}"
                yield from changed_terms("swapped terms", clause, problem, changes)


def other_options(problem: Problem) -> Iterator[Mistake]:
    """Ridges, scales and sign constraints that are ignored or misread."""
    ignored: dict[str, dict[str, Any]] = {}
    for name, term in problem.terms.items():
        for attribute, readings in _misreadings(term).items():
            ignored.setdefault(name, {})[attribute] = readings["ignored"]
            for verb, value in readings.items():
                option = argument_name(problem, name, attribute)
                yield from changed_terms(
                    f"{option} {verb}", f"if {option} is {verb}", problem, {name: {attribute: value}}
                )
        if not term.nonnegative:
            clause = f"if {name} is kept from being negative"
            yield from changed_terms("sign constraint", clause, problem, {name: {"nonnegative": True}})
    if sum(map(len, ignored.values())) > 1:
        yield from changed_terms("extensions ignored", "if scales and ridges are ignored", problem, ignored)


def _misreadings(term: BoundTerm) -> dict[str, dict[str, Any]]:
    readings: dict[str, dict[str, Any]] = {}
    if term.has_ridge:
        readings["ridge"] = {"ignored": 0.0, "halved": term.ridge / 2, "doubled": 2 * term.ridge}
    if term.scales is not None:
        readings["scales"] = {"ignored": None, "inverted": 1 / term.scales}
    return readings
