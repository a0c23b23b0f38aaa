"""The CVXPY model of a `HierarchicalProblem`, under the paper's names. Importing this loads CVXPY."""

import cvxpy as cp

from c2s_cvx.convex.paper.problem import TERM_NAMES, HierarchicalProblem
from c2s_cvx.convex.symbolic.model import CvxpyModel


class HierarchicalModel(CvxpyModel):
    """A `CvxpyModel` whose variables are also the attributes `theta`, `P` and `U`. θ is a vector."""

    def __init__(self, problem: HierarchicalProblem) -> None:
        shapes = (problem.n_features,), problem.terms["P"].shape, problem.terms["U"].shape
        variables = {
            name: cp.Variable(shape, name=name) for name, shape in zip(TERM_NAMES, shapes, strict=True)
        }
        super().__init__(problem, variables)
        self.theta, self.P, self.U = variables.values()
