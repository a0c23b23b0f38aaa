"""Other libraries' solvers, each in its own terms, with the objective that its documentation states.

Nothing here imports the package, so it runs in any environment: `python libraries.py` answers one request
per line of JSON. Each function returns (weights, intercept).
"""

import json
import logging
import os
import sys
import warnings

import numpy as np


def sklearn_lasso(X, y, alpha, tight):
    from sklearn.linear_model import Lasso

    model = Lasso(alpha, **{"tol": 1e-13, "max_iter": 1_000_000} if tight else {}).fit(X, y)
    return model.coef_, model.intercept_


def sklearn_elastic_net(X, y, alpha, l1_ratio, tight):
    from sklearn.linear_model import ElasticNet

    model = ElasticNet(
        alpha, l1_ratio=l1_ratio, **{"tol": 1e-13, "max_iter": 1_000_000} if tight else {}
    ).fit(X, y)
    return model.coef_, model.intercept_


def sklearn_multi_task_lasso(X, y, alpha, tight):
    from sklearn.linear_model import MultiTaskLasso

    model = MultiTaskLasso(alpha, **{"tol": 1e-13, "max_iter": 1_000_000} if tight else {}).fit(X, y)
    return model.coef_.T, model.intercept_


def sklearn_logistic(X, y, C, tight):
    from sklearn.linear_model import LogisticRegression

    options = {"tol": 1e-10, "max_iter": 1000} if tight else {}
    # liblinear would penalise an intercept, so there is none.
    model = LogisticRegression(
        C=C, l1_ratio=1, solver="liblinear", fit_intercept=False, random_state=0, **options
    )
    return model.fit(X, y).coef_[0], 0.0


def celer_lasso(X, y, alpha, tight):
    from celer import Lasso

    model = Lasso(alpha, **{"tol": 1e-13} if tight else {}).fit(X, y)
    return model.coef_, model.intercept_


def skglm_lasso(X, y, alpha, tight):
    from skglm import Lasso

    model = Lasso(alpha, **{"tol": 1e-10} if tight else {}).fit(X, y)
    return model.coef_, model.intercept_


def adelie_lasso(X, y, alpha, tight):
    import adelie

    # It is a path solver, so it gets a decreasing path that ends at alpha.
    largest = max(np.abs(X.T @ (y - y.mean())).max() / len(y), 2 * alpha)
    state = adelie.grpnet(
        np.asfortranarray(X),
        adelie.glm.gaussian(y),
        lmda_path=np.geomspace(largest, alpha, 20),
        early_exit=False,
        progress_bar=False,
        **{"tol": 1e-20, "max_iters": 10_000_000} if tight else {},
    )
    return state.betas[-1].toarray()[0], state.intercepts[-1]


def glum_lasso(X, y, alpha, tight):
    from glum import GeneralizedLinearRegressor

    options = {"gradient_tol": 1e-12} if tight else {}
    model = GeneralizedLinearRegressor(family="normal", alpha=alpha, l1_ratio=1, **options).fit(X, y)
    return model.coef_, model.intercept_


def least_squares_objective(X, y, weights, intercept, alpha, l1_ratio=1.0):
    """‖y − Xw − b‖² / 2n + alpha·(l1_ratio·‖w‖₁ + (1 − l1_ratio)·‖w‖² / 2). For several tasks, ‖W‖₂₁."""
    norm = np.linalg.norm(np.reshape(weights, (X.shape[1], -1)), axis=1).sum()
    penalty = l1_ratio * norm + (1 - l1_ratio) * np.square(weights).sum() / 2
    return np.square(y - X @ weights - intercept).sum() / (2 * len(X)) + alpha * penalty


def logistic_objective(X, y, weights, intercept, C):
    """C·Σ log(1 + exp(−y·(Xw + b))) + ‖w‖₁."""
    return C * np.logaddexp(0, -y * (X @ weights + intercept)).sum() + np.abs(weights).sum()


class _Warnings(logging.Handler):
    """adelie reports a failure to converge in the root log."""

    def emit(self, record):
        warnings.warn(record.getMessage(), stacklevel=1)


def serve():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not mix with the replies
    logging.getLogger().addHandler(_Warnings(logging.WARNING))
    for line in sys.stdin:
        request = json.loads(line)
        function, X, y = (
            globals()[request.pop("function")],
            np.array(request.pop("X")),
            np.array(request.pop("y")),
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                reply = {"answer": [np.asarray(part).tolist() for part in function(X, y, **request)]}
            except Exception as error:
                reply = {"error": type(error).__name__, "message": str(error)}
        reply["warned"] = any(
            not issubclass(each.category, DeprecationWarning | FutureWarning) for each in caught
        )
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
