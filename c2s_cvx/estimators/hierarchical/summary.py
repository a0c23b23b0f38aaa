"""What a fitted model says about features and users."""

from dataclasses import dataclass

import pandas as pd

from c2s_cvx._support.text import printable


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Which features are shared, and which users deviate most. It prints the top of both tables.

    `features` has each feature's common coefficient, the root mean square of its attribute and user
    effects, and whether it is `shared`: in use, and the same for every attribute. `users` has each task's
    rows, the root mean square of its own effect on its fitted values, and the feature behind most of it.
    """

    heading: str
    features: pd.DataFrame
    users: pd.DataFrame

    def __repr__(self) -> str:
        features, users = (
            table.head(limit)
            .reset_index()
            .map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else printable(cell))
            .to_string(index=False)
            for table, limit in ((self.features, 30), (self.users, 5))
        )
        more = f"\n… and {len(self.features) - 30} more features" if len(self.features) > 30 else ""
        deviating = int((self.users["deviation"] > 0).sum())
        tail = f"\n\n{deviating} of {len(self.users)} tasks deviate. Those that deviate most:\n{users}"
        return f"{self.heading}\n\n{features}{more}{tail if deviating else ''}"
