"""The same problem in units that suit a conic solver, whose tolerances are partly absolute."""

import numpy as np

from c2s_cvx.convex.objective.rows import Observations, Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.symbolic.program import ConicAnswer
from c2s_cvx.losses import Huber


class Scaled:
    """A problem in which an objective of `size` has become 1 per row, and the columns are of size 1.

    With `per_column` each column is, and otherwise the largest. The terms' scales take up the difference.
    With `in_total`, those sizes are of sums over the rows, not of means.
    """

    def __init__(self, problem: SumOfTerms, size: float, per_column: bool, in_total: bool = False) -> None:
        loss, weights = problem.loss_function, problem.weighted(np.ones(problem.n_rows))
        rows = problem.n_rows if in_total else 1
        shares, size = rows * weights / weights.sum(), rows * size
        self.y_unit = 1.0
        if loss.of_residual:
            self.y_unit = float(np.sqrt(size / weights.sum()))
            if isinstance(loss, Huber):  # beyond its threshold it grows as 2δ|r|
                self.y_unit = max(self.y_unit, self.y_unit**2 / (2 * loss.threshold))
                loss = Huber(loss.threshold / self.y_unit)
        self.loss_unit = size / problem.n_rows
        lengths = np.sqrt(problem.rows.column_squares(shares))
        lengths = np.where((lengths > 0) & per_column, lengths, lengths.max() or 1.0)

        terms, self.units = {}, {}
        for name, term in problem.terms.items():
            self.units[name] = self.y_unit / lengths[term.columns, None]
            scales = term.unscaled(1 / self.units[name])[:, 0]
            # The weights that are dearest set the unit of the penalty's argument.
            unit = 1 / scales.min()
            term = term._replace(
                scales=None if scales.min() == scales.max() else scales * unit,
                ridge=term.ridge * unit**2 / self.loss_unit,
            )
            terms[name] = term.with_strength(term.strength * unit / self.loss_unit) if term.strength else term
        weights = weights * (self.y_unit**2 / self.loss_unit)
        X = problem.X / lengths
        data = Observations(
            Rows(X.tocsr() if problem.rows.is_sparse else X, problem.n_outputs),
            problem.targets / self.y_unit,
            None if np.allclose(weights, 1.0, rtol=1e-15, atol=0) else weights,
            None if problem.offset is None else problem.offset / self.y_unit,
        )
        self.problem = SumOfTerms.from_parts(data, terms, loss)

    def restore(self, answer: ConicAnswer) -> ConicAnswer:
        """An answer to `problem` in the original units."""
        point = {name: W * self.units[name] for name, W in answer.point.items()}
        dual = None if answer.dual is None else answer.dual * (self.loss_unit / self.y_unit)
        return answer._replace(point=point, dual=dual)
