"""SPLIT's estimators. They are stored by pickling, so they must stay importable from here."""

from c2s_cvx.estimators.split.estimators import SplitClassifier, SplitRegressor

__all__ = ["SplitClassifier", "SplitRegressor"]
