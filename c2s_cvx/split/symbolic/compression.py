"""A subproblem's fitted values as a small linear map of the entries that matter, for a conic solver."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from c2s_cvx._support.validation import Array, require_size
from c2s_cvx.split.objective import SplitObjective
from c2s_cvx.split.subproblems import FitSubproblem
from c2s_cvx.split.symbolic.models import require_coefficients

_MAX_UNCOMPRESSED = 100_000_000  # entries of a least-squares matrix on its way to a QR factorisation


@dataclass(frozen=True)
class Design:
    """Fitted values `outer @ inner @ x` for `targets`. `lift` takes a dual step to the raw rows."""

    outer: Array | sparse.csr_array
    inner: sparse.csr_array | None
    targets: Array
    lift: Callable[[Array], Array]

    def column_norms(self) -> Array:
        """The length of each column of the whole map, as if `outer`'s columns were orthogonal."""
        squares = (self.outer**2).sum(axis=0)
        return np.sqrt(squares if self.inner is None else squares @ self.inner**2)


class CompressedRows:
    """Each task's design and targets. Under the squared loss, only the part of y that X can reach is kept."""

    def __init__(self, problem: SplitObjective) -> None:
        rows, self.is_least_squares = problem.rows, problem.is_least_squares
        self.is_alike = rows.alike and self.is_least_squares
        self.designs, self.targets = problem.Xs, problem.ys
        if self.is_least_squares:
            roots = rows.split(np.sqrt(rows.weighted(np.ones(len(rows.y)))))[: 1 if rows.alike else None]
            factors = [np.linalg.qr(X * root[:, None]) for X, root in zip(problem.Xs, roots, strict=False)]
            copies = problem.n_tasks // len(factors)
            self.bases = [Q * root[:, None] for (Q, _), root in zip(factors, roots, strict=True)] * copies
            self.designs = [R for _, R in factors] * copies
            self.targets = [y @ Q for Q, y in zip(self.bases, problem.ys, strict=True)]

    def require_room(self, problem: SplitObjective) -> None:
        """Refuse at once a problem whose model in A, with every entry in use, would be too large."""
        self._require_room(problem, problem.n_features, problem.n_features * problem.n_topics)

    def _require_room(self, problem: SplitObjective, n_features: int, n_entries: int) -> None:
        height = sum(map(len, self.targets[: problem.n_topics if self.is_alike else None]))
        if self.is_least_squares:
            rank = min(height, n_entries)
            require_coefficients(rank * n_entries - rank**2 // 2, problem.loss_function)
            require_size(
                "the least-squares matrix of the CVXPY model", (height, n_entries), _MAX_UNCOMPRESSED
            )
        else:  # the solver's factor also couples every pair of entries, though at less memory each
            coupled = min(height, n_entries) * n_entries // 16
            require_coefficients(
                height * n_features + n_entries * problem.n_tasks + coupled, problem.loss_function
            )

    def lift(self, vector: Array) -> Array:
        """A change of the dual vector over the compressed rows, as one over the raw rows."""
        if not self.is_least_squares:
            return vector
        parts = np.split(vector, np.cumsum([len(z) for z in self.targets])[:-1])
        return np.concatenate([Q @ part for Q, part in zip(self.bases, parts, strict=True)])

    def design(self, subproblem: FitSubproblem, entries: np.ndarray) -> Design:
        """The map from the entries of the variable that this mask selects, in row-major order."""
        problem, fixed, targets = subproblem.problem, subproblem.fixed, np.concatenate(self.targets)
        penalty, (rows, columns) = problem.penalty, np.nonzero(entries)
        if subproblem.block == "H":
            W = penalty.combine(fixed["A"], fixed["B"]) / problem.n_views
            require_coefficients(len(targets) * problem.n_topics, problem.loss_function)
            by_task = sparse.csr_array(sparse.block_diag([X @ W for X in self.designs], format="csr"))
            return Design(by_task[:, columns * problem.n_topics + rows], None, targets, self.lift)

        H = fixed["H"] / problem.n_views
        if subproblem.block == "B":
            distinct = self.designs[: 1 if self.is_alike else None]
            designs = [np.hstack([X[:, view] @ fixed["A"][view] for view in penalty.views]) for X in distinct]
            features, loadings = np.flatnonzero(entries), H[columns]
        else:
            designs, features = self.designs, rows
            loadings = H[columns] * (
                fixed["B"][penalty.view_of[rows], columns, None] if "B" in fixed else 1.0
            )
        used, places = np.unique(features, return_inverse=True)
        self._require_room(problem, len(used), len(features))
        if self.is_least_squares:
            return self._least_squares(designs, features, loadings, H)

        # Each task's own weights are variables too: that keeps the matrix as small as X.
        outer = sparse.csr_array(sparse.block_diag([X[:, used] for X in designs], format="csr"))
        positions = places[:, None] + len(used) * np.arange(problem.n_tasks)
        indices = (positions.ravel(), np.repeat(np.arange(len(features)), problem.n_tasks))
        inner = sparse.csr_array((loadings.ravel(), indices), (outer.shape[1], len(features)))
        return Design(outer, inner, targets, self.lift)

    def _least_squares(self, designs: list[Array], features: np.ndarray, loadings: Array, H: Array) -> Design:
        """One triangular matrix, where entry e adds loadings[e, t] times its feature's column to task t."""
        targets, across = self.targets, None
        if self.is_alike:  # the tasks then span no more than the topics do
            across = np.linalg.qr(H.T)[0]
            loadings, targets = loadings @ across, list(across.T @ np.array(targets))
            designs = designs[:1] * len(targets)
        matrix = np.vstack([X[:, features] * task for X, task in zip(designs, loadings.T, strict=True)])
        Q, R = np.linalg.qr(matrix)

        def lift(vector: Array) -> Array:
            vector = Q @ vector
            return self.lift(
                vector if across is None else (across @ vector.reshape(len(targets), -1)).ravel()
            )

        return Design(R, None, np.concatenate(targets) @ Q, lift)
