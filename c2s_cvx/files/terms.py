"""A `Problem`'s terms as variables: `terms` lists the names, and `term1_…` describes the first."""

import re
from typing import Any

import numpy as np

from c2s_cvx.convex.objective.declaration import naming_term
from c2s_cvx.convex.objective.terms import BoundTerm, Term
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files import rows
from c2s_cvx.files.arrays import Variables
from c2s_cvx.penalties import BUILT_IN, L1, BlockL2, Nuclear, Penalty

NAMES = ("terms", "feature_names", *rows.NAMES)
NUMBERED = r"term([1-9]\d*)_(\w+)"

_PENALTY_FIELDS = ("strength", "weights", "blocks")
_FIELDS = ("penalty", *_PENALTY_FIELDS, "by", "features", "ridge", "scales", "nonnegative", "group_index")


def to_variables(problem: Problem) -> dict[str, Any]:
    """The variables of a problem's file. Those that are None are left out of it."""
    names = problem.column_names
    variables = rows.to_variables(problem) | {
        "terms": list(problem.terms),
        "feature_names": names if names and all(isinstance(name, str) for name in names) else None,
    }
    for number, (name, term) in enumerate(problem.terms.items(), 1):
        with naming_term(name):
            variables |= {f"term{number}_{field}": value for field, value in _term_fields(term).items()}
    return variables


def _term_fields(term: BoundTerm) -> dict[str, Any]:
    grouping = term.grouping
    return {
        **({} if term.penalty is None else _penalty_fields(term.penalty, term.shape)),
        **{_by(place): rows.storable(key)[grouping.index] for place, key in enumerate(grouping.keys)},
        "group_index": grouping.index.astype(np.int32) if grouping.keys else None,
        "features": None if term.features is None else term.features.astype(np.int32),
        "ridge": term.ridge if term.has_ridge else None,
        "scales": term.scales,
        "nonnegative": term.nonnegative or None,
    }


def _penalty_fields(penalty: Penalty, shape: tuple[int, int]) -> dict[str, Any]:
    kind = type(penalty)
    if kind not in BUILT_IN.values():
        raise ValueError(f"{kind.__name__} is not a built-in penalty, and a file holds no code")
    weights = getattr(penalty, "weights", None)
    return {
        "penalty": kind.__name__,
        "strength": penalty.strength,
        "weights": weights.reshape(shape) if kind is L1 and weights is not None else weights,
        "blocks": getattr(penalty, "blocks", None),
    }


def _by(place: int) -> str:
    """The field of a grouping's first column, its second, and so on."""
    return f"by{place + 1}" if place else "by"


def term_names(variables: Variables) -> list[str]:
    """The names in `terms`."""
    names = variables["terms"].ravel().tolist()
    if variables["terms"].dtype.kind != "U" or len(set(names)) < len(names):
        raise ValueError("terms must hold the terms' names: text, with no name twice")
    return names


def from_variables(variables: Variables) -> Problem:
    """The problem that a file describes."""
    variables.require("a problem of terms", "X", "y", "terms")
    names, (X, y), options = term_names(variables), rows.read_data(variables), rows.read_options(variables)
    fields: list[dict[str, np.ndarray]] = [{} for _ in names]
    for match in filter(None, (re.fullmatch(NUMBERED, name) for name in variables)):
        if int(match[1]) > len(names):
            raise ValueError(f"there is a variable {match[0]}, but terms has {len(names)} names")
        if variables[match[0]].size:  # MATLAB's [] means "none"
            fields[int(match[1]) - 1][match[2]] = variables[match[0]]
    if "feature_names" in variables and isinstance(X, np.ndarray):
        import pandas as pd

        if (columns := variables["feature_names"].ravel()).shape != X.shape[1:]:
            raise ValueError(f"feature_names has {len(columns)} names, but X has shape {X.shape}")
        X = pd.DataFrame(X, columns=columns.tolist(), copy=False)
    terms = {}
    label_columns: list[np.ndarray] = []
    for name, given in zip(names, fields, strict=True):
        with naming_term(name):
            terms[name] = _read_term(given, label_columns)
    return Problem(X, y, terms, **options)


def _read_term(fields: dict[str, np.ndarray], label_columns: list[np.ndarray]) -> Term:
    by: list[np.ndarray] = []
    while _by(len(by)) in fields:
        by.append(_shared(fields.pop(_by(len(by))).ravel(), label_columns))
    for field in sorted(fields.keys() - _FIELDS):  # a misspelt one would otherwise change the problem unseen
        raise ValueError(f"{field!r} is not one of {', '.join(_FIELDS)}, or a next column by2, by3, …")
    given = Variables(fields)
    return Term(
        _read_penalty(given),
        by=tuple(by) if len(by) > 1 else by[0] if by else None,
        features=_positions(given["features"].ravel()) if "features" in given else None,
        ridge=rows.number_or_vector(given["ridge"]) if "ridge" in given else 0.0,
        scales=given.get("scales"),
        nonnegative=given.scalar("nonnegative") if "nonnegative" in given else False,
    )


def _shared(labels: np.ndarray, known: list[np.ndarray]) -> np.ndarray:
    """An equal column that was read before, if there is one, so that its terms share their groups."""
    for column in known:
        if column.dtype == labels.dtype and np.array_equal(column, labels):
            return column
    known.append(labels)
    return labels


def _positions(features: np.ndarray) -> list[Any]:
    """MATLAB has only floats. Whatever is not a whole number is left for `Problem` to refuse."""
    return [
        int(each) if isinstance(each, float) and each.is_integer() else each for each in features.tolist()
    ]


def _read_penalty(given: Variables) -> Penalty | None:
    kind: Any = BUILT_IN.get(given.scalar("penalty")) if "penalty" in given else None
    if kind is None and "penalty" in given:
        raise ValueError(f"its penalty must be one of {', '.join(BUILT_IN)}, not {given.scalar('penalty')!r}")
    needed = () if kind is None else ("strength", "blocks") if kind is BlockL2 else ("strength",)
    allowed = needed if kind in (None, Nuclear) else (*needed, "weights")
    for field in _PENALTY_FIELDS:
        if field in given and field not in allowed:
            raise ValueError(f"{kind.__name__ if kind else 'a term with no penalty'} takes no {field}")
        if field in needed and field not in given:
            raise ValueError(f"{kind.__name__} needs its {field}")
    if kind is None:
        return None
    arrays = {field: given[field] for field in ("weights", "blocks") if field in given}
    flat = {
        field: array.ravel() if max(array.shape, default=1) == array.size else array
        for field, array in arrays.items()
    }
    return kind(given.scalar("strength"), **flat)
