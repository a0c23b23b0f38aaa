"""The SPLIT problem: its objective, and the convex subproblems that it offers."""

from typing import Any, Self

from c2s_cvx.split.objective import SplitObjective
from c2s_cvx.split.subproblems import Subproblem, build_subproblem


class SplitProblem(SplitObjective):
    """Multi-view, multi-task learning by multiplicative sparse feature decomposition (Sun et al. 2019).

    ::

        minimise  Σ_t L(y_t, X_t Θ[:, t] / V) + λ1 Σ|A|^p + λ2 Σ B^q + η‖H‖²      Θ = (A ∘ B) H,  B ≥ 0

    A is (features, topics), B (views, topics) and H (topics, tasks). The problem is not convex.

    Parameters
    ----------
    Xs : list of (rows, features) arrays, or one such array
        One design per task, or one for all tasks. The data are copied.
    ys : list of vectors, or a (rows, tasks) array
        One vector of targets for each design, or one column per task for a single design.
    view_sizes : sequence of int
        The number of consecutive columns in each of the V views.
    n_topics : int, default 4
        The number of columns of A and B.
    lambda1, lambda2, eta : float, default 1
        The positive weights of the penalties on A, B and H.
    p, q : {1, 2}, default 1 and 2
        The exponents of the penalties on A and B.
    loss : {"squared", "logistic", "hinge"} or the loss object, default "squared"
        The squared loss has no ½. The other two need labels ±1.
    sample_weight : optional
        Weights of the rows' losses, shaped like `ys`; with a single design, one vector may serve all tasks.
        A weight of 0 leaves a target out.

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> problem = c2s.SplitProblem([[1.0]], [4.0], view_sizes=[1], n_topics=1)
    >>> round(c2s.solve(problem).objective, 4)
    5.5258
    """

    def subproblem(self, block: str, **fixed: Any) -> Subproblem[Self]:
        """The convex problem in one block, with the named variables held fixed.

        Parameters
        ----------
        block : {"A", "B", "H", "rho", "W"}
            The variable to solve for.
        **fixed : arrays
            "A" takes B and H; "B" takes A and H, or W alone; "H" takes A and B; "rho" takes W; and, for
            p = q = 2 only, "W" takes H.

        Returns
        -------
        Subproblem
            `solve`, `check` and `cvxpy_model` take it.

        Examples
        --------
        >>> import c2s_cvx as c2s
        >>> problem = c2s.SplitProblem([[1.0]], [4.0], view_sizes=[1], n_topics=1)
        >>> c2s.solve(problem.subproblem("H", A=[[1.0]], B=[[1.0]])).x.round(6)
        array([[2.]])
        """
        return build_subproblem(self, block, fixed)

    def variational_objective(self, W: Any, rho: Any, H: Any) -> float:
        """Eq. 5: the loss + μ1 Σ‖w‖_p^(2r) / ρ + μ2 Σρ + η‖H‖². It is Eq. 2 at `penalty.best_rho(W)`."""
        W, H = self.validated("W", W), self.validated("H", H)
        loss = self.total_loss(self.fitted_by(W @ H))
        return loss + self.penalty.ridge(H) + self.subproblem("rho", W=W).objective(rho)
