"""The scikit-learn front: estimators that choose their own penalties."""
