"""A problem as `c2s-cvx solve` presents it. Each model says what to print, and how to tabulate an answer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from c2s_cvx import files
from c2s_cvx.losses import SmoothLoss

ARRAY_SUFFIXES = (".npz", ".mat")


@dataclass
class Setup(ABC):
    """A problem, lines of text about it, and the same facts for JSON."""

    problem: Any
    notes: list[str]
    facts: dict[str, Any] = field(default_factory=dict)

    smooth_methods: ClassVar[tuple[str, ...]] = ("fast", "cvxpy", "apg")

    @property
    def methods(self) -> list[str]:
        """The methods that can solve the problem, the default first."""
        return list(self.smooth_methods) if isinstance(self.problem.loss_function, SmoothLoss) else ["cvxpy"]

    @property
    @abstractmethod
    def counted(self) -> str:
        """What `nonzeros` counts."""

    @abstractmethod
    def nonzeros(self, solution: Any) -> list[int]:
        """How much of each part of the answer is in use."""

    @abstractmethod
    def table(self, solution: Any) -> Any:
        """The answer as a data frame."""

    def write(self, path: Path, solution: Any) -> None:
        """The answer as arrays or as a table, whichever the path's suffix asks for."""
        if path.suffix.lower() in ARRAY_SUFFIXES:
            files.save_answer(path, solution)
        else:
            from c2s_cvx.tables.writing import write_table

            write_table(path, self.table(solution))


class TermsSetup(Setup):
    """Any `Problem`. Its table has a row for each weight that is not zero, since X may be very wide."""

    @property
    def counted(self) -> str:
        return f"weights of {', '.join(self.problem.terms)}"

    def nonzeros(self, solution: Any) -> list[int]:
        return [int(np.count_nonzero(weights)) for weights in solution.coefficients.values()]

    def table(self, solution: Any) -> Any:
        import pandas as pd

        depth = max(len(term.grouping.keys) for term in self.problem.terms.values())
        label_columns = [f"group{place + 1}" if place else "group" for place in range(depth)]
        feature_names = np.array(self.problem.column_names or range(self.problem.n_features), dtype=object)
        parts = []
        for name, term in self.problem.terms.items():
            groups, features = np.nonzero(weights := solution.coefficients[name].T)
            labels = dict.fromkeys(label_columns) | {
                column: key[groups].astype(object)
                for column, key in zip(label_columns, term.grouping.keys, strict=False)
            }
            rest = {"feature": feature_names[term.columns[features]], "weight": weights[groups, features]}
            parts.append(pd.DataFrame({"term": name, **labels, **rest}, dtype=object))
        return pd.concat(parts, ignore_index=True).astype({"weight": float})


class HierarchicalSetup(Setup):
    """A `HierarchicalProblem`. Its table has a row of weights for each term and id."""

    counted = "entries of theta, rows of P, users"

    def nonzeros(self, solution: Any) -> list[int]:
        return list(solution.nonzeros)

    def table(self, solution: Any) -> Any:
        owners = [
            (name, *(*(key[group] for key in term.grouping.keys), None, None)[:2])
            for name, term in self.problem.terms.items()
            for group in range(term.grouping.count)
        ]
        weights = np.hstack(list(solution.coefficients.values())).T
        return _wide_table(owners, ["block", "attribute", "user"], weights, self.facts.get("features"))


class SplitSetup(Setup):
    """A `SplitProblem`. Its table has a row of weights for each task."""

    smooth_methods = ("fast", "cvxpy")
    counted = "entries of A, B, H"

    def nonzeros(self, solution: Any) -> list[int]:
        return [int(np.count_nonzero(factor)) for factor in (solution.A, solution.B, solution.H)]

    def table(self, solution: Any) -> Any:
        return _wide_table(range(self.problem.n_tasks), ["task"], solution.Theta.T, None)


def _wide_table(owners: Any, id_columns: list[str], weights: np.ndarray, features: list[str] | None) -> Any:
    import pandas as pd

    ids = pd.DataFrame(owners, columns=id_columns, dtype=object)
    return pd.concat([ids, pd.DataFrame(weights + 0.0, columns=features)], axis=1)  # + 0.0 turns -0 into 0
