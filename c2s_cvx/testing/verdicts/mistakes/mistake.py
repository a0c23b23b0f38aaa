"""What a mistake is."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem


class Mistake(NamedTuple):
    """If the solver made this mistake, `point` is optimal for `problem`.

    `clause` completes "It is optimal …". `point` is None where it is the answer as given, and `problem` where
    that is the user's own. `strengths` is set if they are all that the mistake changes.
    """

    cause: str
    clause: str
    problem: Problem | None = None
    point: Point | None = None
    strengths: dict[str, float] | None = None


def changed_terms(
    cause: str, clause: str, problem: Problem, changes: Mapping[str, dict[str, Any]]
) -> Iterator[Mistake]:
    """The mistake of giving these terms other attributes, unless no problem can have those."""
    terms = {name: term._replace(**changes.get(name, {})) for name, term in problem.terms.items()}
    try:
        other = problem.with_terms(terms)
    except ValueError:
        return
    yield Mistake(cause, clause, other)


def each_and_all(names: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Each of these terms alone and then all together, with a phrase that names them."""
    yield from ((name, [name]) for name in names)
    if len(names) > 1:
        yield f"{', '.join(names[:-1])} and {names[-1]}", names


def grouped_terms(problem: Problem) -> list[str]:
    """The terms that have several groups."""
    return [name for name, term in problem.terms.items() if term.shape[1] > 1]
