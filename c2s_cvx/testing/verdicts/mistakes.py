"""The mistakes that people make, derived from a problem's terms. Each is a nearby problem, or a repair.

A mistake is its cause, a clause that completes "It is optimal …", and what it changes: the arguments of the
problem's `replace`, or another `problem` altogether, or other `weights` for some terms of the answer.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice, permutations, product
from typing import Any

import numpy as np
from scipy import sparse

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.certificate.feasibility import free_entries
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm, Point, Term
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import Huber
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Penalty, SumOfNorms
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases.models import (
    argument_name,
    rebuilt,
    scaled_strengths,
    summand_of_entries,
    with_weights,
)

Mistakes = Iterator[tuple[str, str, dict[str, Any]]]

_MAX_ORDERS = 120  # every order of five terms; any other is still found, as other strengths
_MAX_MATCHED = 1000  # beyond the largest columns, matching by size alone bounds the time and the memory
_BISECTIONS = 52  # one for each bit of a double
_ROUNDING = 1e-10  # of a column's mean square: a smaller variance is that of a constant
_LARGEST_LINK = 40.0  # beyond it, a logit or a log rate changes no loss
_INTERCEPT = "\0intercept"  # a name that no term of the user's has
_OTHER_AXIS = "if the norms of {} are taken along the other axis, with features and groups exchanged"
_OTHER_NORM = "if FeatureL2 and FeatureMax are exchanged in the penalty of {}"
_ROOT_OF_SIZE = "if each group of {} is weighted by the square root of its size"


def mistakes(problem: Problem, point: Point, best: Point) -> Mistakes:
    """The likeliest first. `best` is a good point, which shows where each row and column belongs."""
    weights = problem.row_weights
    tasks = max(W.shape[1] for W in point.values())
    has_ridge = any(term.has_ridge for term in problem.terms.values())
    for rows in dict.fromkeys((problem.n_rows, float(weights.sum()))):
        for cause, clause, factor in _loss_factors(rows, tasks):
            if has_ridge:
                yield cause, clause, {"sample_weight": weights / factor}
            else:
                yield cause, clause, {"strengths": scaled_strengths(problem, factor)}
    for cause, clause, strengths in _other_strengths(problem):
        yield cause, clause, {"strengths": strengths}
    yield from _other_losses(problem, weights)
    yield from _other_columns(problem, point)
    for cause, clause, repaired in _repairs(problem, point, best):
        yield cause, clause, {"weights": repaired}
    for cause, clause, changes in _other_terms(problem):
        with suppress(ValueError):  # no problem can have such terms
            yield cause, clause, {"problem": _with_changed_terms(problem, changes)}


def split_mistakes(problem: SplitProblem) -> Mistakes:
    """The same for SPLIT."""
    for cause, clause, factor in _loss_factors(len(problem.rows.y), problem.n_tasks):
        yield cause, clause, {"strengths": scaled_strengths(problem, factor)}
    halved = {"A": 2 / problem.p * problem.lambda1, "B": 2 / problem.q * problem.lambda2}
    yield (
        "halved squares",
        "if the loss and every squared penalty have a factor of 1/2",
        {"strengths": halved},
    )
    swapped = {"A": problem.lambda2, "B": problem.lambda1}
    yield "penalty order", "if lambda1 and lambda2 are swapped", {"strengths": swapped}
    if problem.n_views > 1:
        scaled = problem.rows.with_designs(X * problem.n_views for X in problem.rows.designs)
        yield "no 1/V", "if predictions are not divided by the number of views", {"Xs": scaled.task_designs}
    for p, q in product((1, 2), repeat=2):
        yield "other exponents", f"if p = {p} and q = {q}", {"p": p, "q": q}


def _loss_factors(rows: float, tasks: int) -> Iterator[tuple[str, str, float]]:
    """The usual constants in front of the loss, each with the factor that it puts on every penalty."""
    yield "half loss", "if the loss has a factor of 1/2", 2.0
    yield "mean loss", "if the loss is averaged over the rows", rows
    yield (
        "half mean loss",
        "if the loss is divided by twice the number of rows, as in scikit-learn",
        2.0 * rows,
    )
    yield "loss over tasks", "if the loss is divided by the number of tasks", tasks
    yield "double loss", "if the loss counts twice, so that it fits half the penalties", 0.5


def _each_and_all(cause: str, clause: str, changes: dict[str, Any]) -> Mistakes:
    """The change to each term alone, and then to all together. Their names take the place of any {}."""
    for name, change in changes.items():
        yield cause.format(name, axis="axis"), clause.format(name), {name: change}
    if len(changes) > 1:
        *others, last = changes
        names = f"{', '.join(others)} and {last}"
        yield cause.format(names, axis="axes"), clause.format(names), changes


def _with_changed_terms(problem: Problem, changes: dict[str, Any]) -> Problem:
    return problem.with_terms(
        {name: term._replace(**changes.get(name, {})) for name, term in problem.terms.items()}
    )


def _groupings(problem: Problem) -> dict[Grouping, str]:
    """What the user calls a group of each grouping that has several, the finest first."""
    names: dict[Grouping, str] = {}
    for name, term in sorted(problem.terms.items(), key=lambda item: -item[1].shape[1]):
        if term.shape[1] > 1:
            names.setdefault(term.grouping, argument_name(problem, name, "group"))
    return names


def _summand_sizes(term: BoundTerm) -> Indices:
    """The number of entries in each summand of a term's penalty."""
    return np.bincount(summand_of_entries(term.penalty, term.shape).ravel())


def _other_strengths(problem: Problem) -> Mistakes:
    """The right strengths on the wrong terms, or times the root of their summands' common size."""
    names = list(problem.strengths)
    for order in islice(permutations(names), _MAX_ORDERS):
        clause = f"if the penalties are read in the order ({', '.join(order)}), not ({', '.join(names)})"
        yield "penalty order", clause, dict(zip(order, problem.strengths.values(), strict=True))
    sizes = {name: _summand_sizes(problem.terms[name]) for name in names}
    weighted = {
        name: problem.strengths[name] * size[0] ** 0.5
        for name, size in sizes.items()
        if 1 < size.min() == size.max()
    }
    yield from _each_and_all("group weights", _ROOT_OF_SIZE, weighted)


def _other_losses(problem: Problem, weights: Array) -> Mistakes:
    """Rows that get the wrong weight, other targets, or another loss."""
    for grouping, group in _groupings(problem).items():
        sizes = grouping.sizes[grouping.index]
        for outer, count in (("", 1), (f", then over {group}s", grouping.count)):
            clause = f"if the loss is averaged within each {group}{outer}"
            means = weights / (count * sizes)
            yield f"mean per {group}", clause, {"sample_weight": means}
            yield f"mean per {group}", f"{clause}, with a factor of 1/2", {"sample_weight": means / 2}
        if sizes.min() == 1:
            clause = f"if {group}s of one row are left out"
            yield f"one-row {group}s dropped", clause, {"sample_weight": weights * (sizes > 1)}
    if problem.sample_weight is not None:
        for verb, power in (("ignored", 0), ("squared", 2), ("square-rooted", 0.5)):
            yield f"weights {verb}", f"if the sample weights are {verb}", {"sample_weight": weights**power}
        clause = "if the sample weights are scaled to a mean of 1"
        yield "weights normalised", clause, {"sample_weight": weights / weights.mean()}

    if problem.offset is not None:
        yield "offset ignored", "if the offset is ignored", {"offset": None}
        yield "offset subtracted", "if the offset has the other sign", {"offset": -problem.offset}

    loss = problem.loss_function
    if loss.of_residual:
        yield "centred y", "if y is centred first", {"y": problem.y - problem.y.mean(axis=0)}
    if not loss.quadratic:
        yield "other loss", "if the loss is squared", {"loss": "squared"}
    if isinstance(loss, Huber):
        for verb, factor in (("halved", 0.5), ("doubled", 2.0)):
            other = Huber(factor * loss.threshold)
            yield f"threshold {verb}", f"if the Huber threshold is {verb}", {"loss": other}


def _repairs(problem: Problem, point: Point, best: Point) -> Mistakes:
    """Mistakes in how a right answer was written down, each with the weights put right."""
    for one, other in combinations(point, 2):
        if point[one].shape == point[other].shape:
            swapped = {one: point[other], other: point[one]}
            yield "swapped terms", f"once {one} and {other} change places", swapped

    grouped = {name: W for name, W in point.items() if W.shape[1] > 1}
    yield from _each_and_all(
        "permuted columns",
        "once the columns of {} are put in sorted label order",
        {name: W[:, _matching(W, best[name])] for name, W in grouped.items()},
    )
    yield from _each_and_all(
        "transposed",
        "once the entries of {} are read column by column, undoing a transposition",
        {name: W.reshape(W.T.shape).T for name, W in grouped.items()},
    )
    yield from _each_and_all(
        "transposed",
        "once the entries of {} are read row by row, undoing a transposition",
        {name: W.T.reshape(W.shape) for name, W in grouped.items()},
    )
    yield "sign", "once every sign is flipped", {name: -W for name, W in point.items()}

    for name, term in problem.terms.items():
        peers = {
            peer: each for peer, each in problem.terms.items() if np.array_equal(each.columns, term.columns)
        }
        rows = _matching(*(np.hstack([side[peer] for peer in peers]).T for side in (point, best)))
        clause = "once the features are put back in the order of X"
        yield "permuted features", clause, {peer: point[peer][rows] for peer in peers}

        parents = {peer: term.grouping.parents(each.grouping) for peer, each in peers.items() if peer != name}
        inherited = {peer: point[peer][:, groups] for peer, groups in parents.items() if groups is not None}
        clause = f"once {' + '.join(inherited)} is taken out of {name}"
        yield "blocks summed", clause, {name: point[name] - sum(inherited.values())}

        clause = f"once {name} is multiplied by {argument_name(problem, name, 'scales')}"
        yield "scales not undone", clause, {name: term.unscaled(point[name])}


def _matching(given: Array, wanted: Array) -> Indices:
    """The order of `given`'s columns that comes closest to `wanted`. Zero columns fill what is left."""
    from scipy.optimize import linear_sum_assignment

    sources, places = (np.argsort(-np.square(side).sum(axis=0), kind="stable") for side in (given, wanted))
    count = min(wanted.any(axis=0).sum(), _MAX_MATCHED)
    closest = linear_sum_assignment(wanted[:, places[:count]].T @ given[:, sources[:count]], maximize=True)[1]
    sources[:count] = sources[closest]
    return sources[np.argsort(places)]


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


_EXCHANGES: Any = (
    ("{} on the wrong {axis}", _OTHER_AXIS, {FeatureL2: GroupL2, GroupL2: FeatureL2, FeatureMax: _GroupMax}),
    ("{} with another norm", _OTHER_NORM, {FeatureL2: FeatureMax, FeatureMax: FeatureL2}),
)


def _misread_penalties(term: BoundTerm) -> Mistakes:
    """What one term's penalty may be taken for. The term's name belongs in each {}."""
    penalty = term.penalty
    if isinstance(penalty, SumOfNorms):
        weights = penalty.thresholds(1.0) * np.sqrt(_summand_sizes(term))
        yield "group weights", _ROOT_OF_SIZE, {"penalty": with_weights(penalty, weights)}
        if penalty.weights is not None:
            clause = "if the weights in the penalty of {} are ignored"
            yield "penalty weights ignored", clause, {"penalty": with_weights(penalty, None)}
    for cause, clause, kinds in _EXCHANGES:
        if type(penalty) in kinds and term.shape[1] > 1:
            yield cause, clause, {"penalty": kinds[type(penalty)](term.strength)}
    if type(penalty) is not L1:
        yield (
            "{} not grouped",
            "if the penalty of {} is the 1-norm of the entries",
            {"penalty": L1(term.strength)},
        )
    frobenius = BlockL2(term.strength, [0] * term.shape[0])
    yield "{} as one group", "if {} has one 2-norm over all its entries", {"penalty": frobenius}
    if not term.has_ridge:
        yield "squared norms", "if the norms of {} are squared", {"penalty": None, "ridge": term.strength}


def _other_terms(problem: Problem) -> Mistakes:
    """Groups, ridges, scales, signs and penalties that are ignored or misread, as changes to each term."""
    terms = problem.terms
    groupings = _groupings(problem)
    if groupings and problem.n_outputs == 1:
        order = np.lexsort([grouping.index for grouping in groupings])
        in_order = {
            name: {"grouping": Grouping(term.by.index[order], term.by.keys)} for name, term in terms.items()
        }
        clause = f"if the rows are taken to be sorted by {next(iter(groupings.values()))}, which they are not"
        yield "rows assumed sorted", clause, in_order

    extensions = 0
    misread: dict[tuple[str, str], Any] = defaultdict(dict)
    for name, term in terms.items():
        readings: dict[str, dict[str, Any]] = {}
        if term.has_ridge:
            readings["ridge"] = {"ignored": 0.0, "halved": term.ridge / 2, "doubled": 2 * term.ridge}
        if term.scales is not None:
            readings["scales"] = {"ignored": None, "inverted": 1 / term.scales}
        extensions += len(readings)
        for attribute, values in readings.items():
            option = argument_name(problem, name, attribute)
            for verb, value in values.items():
                yield f"{option} {verb}", f"if {option} is {verb}", {name: {attribute: value}}
        yield "sign constraint", f"if {name} is kept from being negative", {name: {"nonnegative": True}}
        for cause, clause, change in _misread_penalties(term) if 0 < term.strength < np.inf else ():
            misread[cause, clause][name] = change
    if extensions > 1:
        plain = {name: {"ridge": 0.0, "scales": None} for name in terms}
        yield "extensions ignored", "if scales and ridges are ignored", plain
    for words, changes in misread.items():
        yield from _each_and_all(*words, changes)
        grouped = {name: change for name, change in changes.items() if terms[name].shape[1] > 1}
        if 1 < len(grouped) < len(changes):
            yield from _each_and_all(*words, grouped)

    penalties = {name: term.penalty for name, term in terms.items() if term.penalty}
    for (name, own), (other_name, other) in combinations(penalties.items(), 2):
        if type(own) is not type(other):
            for noun, first, second in (("penalties", other, own), ("norms", own, other)):
                changes = {
                    name: {"penalty": other.with_strength(first.strength)},
                    other_name: {"penalty": own.with_strength(second.strength)},
                }
                yield "swapped terms", f"if {name} and {other_name} have each other's {noun}", changes


def _other_columns(problem: Problem, point: Point) -> Mistakes:
    """What libraries do to the columns unasked: fit an intercept, mistreat one, or standardise."""
    X = problem.X
    rows = X.shape[0]
    means = X.mean(axis=0)
    squares = (X * X).mean(axis=0)
    variances = squares - means**2
    varies = variances > _ROUNDING * squares

    # The same problem, with a last column of ones that no term uses.
    terms = {name: term._replace(features=term.columns) for name, term in problem.terms.items()}
    stack = sparse.hstack if problem.rows.is_sparse else np.hstack
    widened = rebuilt(problem, X=stack([X, np.ones((rows, 1))]), terms=terms)

    intercepts = [
        (name, row)
        for name, free in free_entries(problem).items()
        for row in np.flatnonzero(free.all(axis=1) & (~varies & (means != 0))[terms[name].columns])
    ]
    for name, row in intercepts:
        yield from _own_intercept(problem, point, name, row, means)
    if not intercepts:
        for grouping, group in [(None, ""), *_groupings(problem).items()]:
            scope = group and f" for each {group}"
            clause = f"if an intercept is fitted{scope} as well, which the problem does not have"
            yield "fitted intercept", clause, _with_intercept(widened, point, grouping)

    squared_sizes = {
        "unit variance": variances,
        "unit sample variance": variances * rows / (rows - 1),
        "unit length": rows * squares,
        "unit length after centring": rows * variances,
    }
    for size, squared in squared_sizes.items():
        factors = np.where(varies, squared**-0.5, 1.0)[:, None]
        changes = {
            name: {"scales": term.unscaled(factors[term.columns]).ravel()} for name, term in terms.items()
        }
        scaled = _with_changed_terms(widened, changes)
        unmapped = {name: point[name] * factors[term.columns] for name, term in terms.items()}
        for weights, ending in ((point, ""), (unmapped, ", and the weights are not scaled back")):
            clause = f"if the columns are scaled to {size}{ending}"
            yield "standardised columns", clause, {"problem": scaled, "weights": weights}
            clause = f"if the columns are centred and scaled to {size}, with an intercept{ending}"
            yield "standardised columns", clause, _with_intercept(scaled, weights)


def _own_intercept(problem: Problem, point: Point, name: str, row: Any, means: Array) -> Mistakes:
    """The problem's own intercept, which is this row of this term, left out, penalised or miscalculated."""
    term = problem.terms[name]
    column = term.columns[row]
    if not point[name][row].any():
        without = rebuilt(problem, X=problem.X * (np.arange(len(means)) != column))
        yield (
            "missing intercept",
            f"if there is no intercept: feature {column} is left out",
            {"problem": without},
        )
    for other, strength in problem.strengths.items() if term.penalty is None else ():
        penalised = _with_changed_terms(problem, {name: {"penalty": L1(strength)}})
        clause = f"if the intercept is penalised, at the strength of {other}"
        yield "penalised intercept", clause, {"problem": penalised}
    refitted = point[name].copy()
    refitted[row] += _best_shifts(problem, point, term.grouping) / means[column]
    clause = "once its intercept is put right; it may be that of centred columns, or never returned"
    yield "wrong intercept", clause, {"weights": {name: refitted}}


def _with_intercept(widened: Problem, point: Point, by: Grouping | None = None) -> dict[str, Any]:
    """The problem with a free intercept per group, and the point with the best such intercepts."""
    other = widened.with_terms({**widened.terms, _INTERCEPT: Term(by=by, features=widened.n_features - 1)})
    shifts = _best_shifts(widened, point, other.terms[_INTERCEPT].grouping)
    return {"problem": other, "weights": point | {_INTERCEPT: shifts[None]}}


def _best_shifts(problem: Problem, point: Point, grouping: Grouping) -> Array:
    """For each group, the constant that it is best to add to its fitted values, by bisection."""
    fitted = problem.design.fitted(point)
    if problem.loss_function.of_residual:
        reach = np.abs(problem.residual_at(fitted)).max()
    else:
        reach = np.abs(problem.predictor(fitted)).max() + _LARGEST_LINK
    shifts = np.zeros(grouping.count)
    for _ in range(_BISECTIONS):
        reach /= 2
        descent = np.bincount(grouping.index, problem.dual_at(fitted + shifts[grouping.index]))
        shifts += reach * np.sign(descent)
    return shifts
