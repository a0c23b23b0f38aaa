"""Pictures of any solution of either model.

Each function returns a matplotlib `Figure`, which shows itself in a notebook and has `savefig`. None of
them touches pyplot; for a window, pass `figure=plt.figure()` and call `plt.show()`.
"""

from c2s_cvx.plots.coefficients import blocks, factors
from c2s_cvx.plots.curves import convergence, cross_validation, path
from c2s_cvx.plots.groups import effects

__all__ = ["blocks", "convergence", "cross_validation", "effects", "factors", "path"]
