"""SPLIT's estimators. Pickles of release 0.1.0 name them as members of this package."""

from c2s_cvx.estimators.split.models import SplitClassifier, SplitRegressor

__all__ = ["SplitClassifier", "SplitRegressor"]
