"""Pictures of any solution of either model.

Each function returns a matplotlib `Figure`, which shows itself in a notebook and has `savefig`. None of
them touches pyplot; for a window, pass `figure=plt.figure()` and call `plt.show()`.
"""

from c2s_cvx.plots.coefficients import blocks, effects, factors
from c2s_cvx.plots.curves import convergence, cross_validation, path

__all__ = ["blocks", "convergence", "cross_validation", "effects", "factors", "path"]
