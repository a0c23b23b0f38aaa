"""The hierarchical problem with its penalties grouped wrongly, so that such a mistake can be proven."""

from functools import partial
from typing import Self

import numpy as np

from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, GroupL2

Axes = tuple[tuple[int, ...], ...]  # for θ, P and U, the axes that a group runs along

PAPER_AXES: Axes = ((), (1,), (0,))


class RegroupedProblem(HierarchicalProblem):
    """The certificate reads a problem's groups through `measure`, so it serves here unchanged."""

    axes: Axes

    @classmethod
    def of(cls, problem: HierarchicalProblem, axes: Axes) -> Self:
        """`problem`, which has neither scales nor ridges, with these groups."""
        other, terms = problem._copy(cls), {}
        for (name, term), along in zip(problem.terms.items(), axes, strict=True):
            kinds: dict = {
                (): L1,
                (0,): GroupL2,
                (1,): FeatureL2,
                (0, 1): partial(BlockL2, blocks=[0] * term.shape[0]),
            }
            terms[name] = term._replace(penalty=kinds[along](term.strength))
        other._set_terms(terms, problem.design)
        other.__dict__["axes"] = axes
        return other

    def conic_answer(self) -> Blocks:
        """A conic solver's point, in units where the loss at zero and the longest column are 1."""
        import cvxpy as cp

        from c2s_cvx._support import conic
        from c2s_cvx.convex.symbolic import model as cvxpy_model

        cvxpy_model.require_small(self)
        null, length = self.loss_at(np.zeros(self.n_rows)) or 1.0, np.abs(self.X).max() or 1.0
        y_unit = np.abs(self.y).max() or 1.0
        scaled = HierarchicalProblem(
            self.X / length, self.y / y_unit, self.attribute_index, self.task_index, self.lambdas,
            loss=self.loss, sample_weight=self.weighted(np.full(self.n_rows, y_unit**2 / null)),
        )  # fmt: skip
        blocks, penalty = [], 0.0
        for zero, strength, axes in zip(self.zeros(), self.lambdas, self.axes, strict=True):
            blocks.append(block := cp.Constant(zero) if strength == np.inf else cp.Variable(zero.shape))
            if 0 < strength < np.inf:
                if len(axes) == zero.ndim:
                    norms = cp.norm(cp.vec(block, order="F"), 2)
                else:
                    norms = cp.norm(block, 2, axis=axes[0]) if axes else cp.abs(block)
                penalty += strength * y_unit / (length * null) * cp.sum(norms)
        V = blocks[0][:, None] @ np.ones((1, self.n_attributes)) + blocks[1]
        misfit = cvxpy_model.loss(scaled, V, blocks[2])[0]
        conic.run(cp.Problem(cp.Minimize(misfit + penalty)), conic.solver_name(None), 1e-13)
        theta, P, U = (np.asarray(block.value) * (y_unit / length) for block in blocks)
        return theta, P, U
