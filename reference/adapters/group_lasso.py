"""celer and skglm as solvers of the hierarchical problem, which is a weighted group lasso.

c2s-cvx crosscheck reference.adapters.group_lasso:celer_solver
"""

import numpy as np


def through(GroupLasso, problem, **options):
    """Solve with a scikit-learn style group lasso: min ‖y − Zw‖² / (2n) + alpha Σ weight_g ‖w_g‖."""
    X, d, attributes, tasks = problem.X, problem.n_features, problem.n_attributes, problem.n_tasks
    in_attribute, in_task = np.eye(attributes)[problem.attribute_index], np.eye(tasks)[problem.task_index]
    P_columns, U_columns = X[:, :, None] * in_attribute[:, None], in_task[:, :, None] * X[:, None]
    design = np.hstack([X, P_columns.reshape(len(X), -1), U_columns.reshape(len(X), -1)])
    model = GroupLasso(
        groups=[1] * d + [attributes] * d + [d] * tasks,
        alpha=0.5 / len(X),
        weights=np.repeat(problem.lambdas, [d, d, tasks]),
        fit_intercept=False,
        **options,
    )
    theta, P, U = np.split(model.fit(design, problem.y.copy()).coef_, [d, d + d * attributes])
    return theta, P.reshape(d, attributes), U.reshape(tasks, d).T


def celer_solver(problem):
    from celer import GroupLasso

    return through(GroupLasso, problem, tol=1e-10, max_epochs=2000)


def skglm_solver(problem):
    from skglm import GroupLasso

    return through(GroupLasso, problem, tol=1e-10, max_epochs=2000)
