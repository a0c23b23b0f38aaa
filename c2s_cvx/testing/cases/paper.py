"""Yang et al.'s model as one example among others, with the words that `HierarchicalProblem` uses for it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import L1, FeatureL2, GroupL2
from c2s_cvx.testing.cases.declarations import Declaration
from c2s_cvx.testing.cases.models import Extension, Level, Model, TermPattern

# The argument of `HierarchicalProblem` that sets each attribute of a term.
_ARGUMENTS = {
    ("theta", "strength"): "lambdas[0]",
    ("P", "strength"): "lambdas[1]",
    ("U", "strength"): "lambdas[2]",
    ("U", "scales"): "feature_scales",
    ("U", "ridge"): "user_ridge",
    ("P", "ridge"): "attribute_ridge",
}
_GROUPS = {"P": "attribute", "U": "task"}


class _PaperDeclaration(Declaration):
    constructor = HierarchicalProblem

    def arguments(self) -> dict[str, Any]:
        options = super().arguments()
        X, y, terms = (options.pop(name) for name in ("X", "y", "terms"))
        attribute, user = terms["U"].by
        lambdas = [term.penalty.strength for term in terms.values()]
        for name, kind in PAPER.extensions:
            if np.any(value := getattr(terms[name], kind)):
                options[_ARGUMENTS[name, kind]] = value
        return {"X": X, "y": y, "attribute": attribute, "user": user, "lambdas": lambdas, **options}


@dataclass(frozen=True, repr=False)
class _PaperModel(Model):
    declaration = _PaperDeclaration

    @property
    def extensions(self) -> tuple[Extension, ...]:
        return tuple(key for key in _ARGUMENTS if key[1] != "strength")

    def __repr__(self) -> str:
        return "PAPER"


PAPER = _PaperModel(
    terms=(
        TermPattern("theta", L1(1.0)),
        TermPattern("P", FeatureL2(1.0), level=0, ridge_per_feature=True),
        TermPattern("U", GroupL2(1.0), level=1),
    ),
    levels=(Level(), Level(within=(0,), compound=True)),
)


def declaration_type(problem: Problem) -> type[Declaration]:
    """The kind of declaration that builds problems of this one's class."""
    return _PaperDeclaration if isinstance(problem, HierarchicalProblem) else Declaration


def argument_name(problem: Problem, term: str, attribute: str) -> str:
    """What the user calls a term's "strength", "ridge" or "scales"."""
    names = _ARGUMENTS if isinstance(problem, HierarchicalProblem) else {}
    return names.get((term, attribute), f"{term}'s {attribute}")


def group_name(problem: Problem, term: str) -> str:
    """What the user calls one of a term's groups."""
    return _GROUPS[term] if isinstance(problem, HierarchicalProblem) else f"{term} group"
