"""Estimators pickled with version 0.1 name their penalty's class `c2s_cvx.split.reduction.Penalty`."""

from c2s_cvx.split.penalty import SplitPenalty

Penalty = SplitPenalty
