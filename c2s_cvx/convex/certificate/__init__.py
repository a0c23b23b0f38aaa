"""Bounds on any answer's distance from the optimum, from the raw rows. They owe nothing to any solver.

The promise: `lower_bound` is below the objective of every point of the problem as given, rounding included.
docs/certificate.md derives it.
"""

from c2s_cvx.convex.certificate.certifying import certify, certify_point
from c2s_cvx.convex.certificate.gap import Certificate

__all__ = ["Certificate", "certify", "certify_point"]
