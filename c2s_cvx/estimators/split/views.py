"""Which columns of a frame make up each view."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from c2s_cvx.split.rows import read_view_sizes
from c2s_cvx.tables.frames import require_columns


def read_views(frame: pd.DataFrame, views: Any, view_sizes: Any) -> dict[str, list[Any]]:
    """Each view's name and columns, from the estimators' `views` or `view_sizes`."""
    if views is None:
        sizes = read_view_sizes([frame.shape[1]] if view_sizes is None else view_sizes, frame.shape[1])
        columns = iter(frame.columns)
        return {f"view {index}": [next(columns) for _ in range(size)] for index, size in enumerate(sizes)}
    if view_sizes is not None:
        raise ValueError("give views or view_sizes, not both")
    if isinstance(views, Sequence) and not isinstance(views, str):
        views = {f"view {index}": columns for index, columns in enumerate(views)}
    if not isinstance(views, Mapping) or not views:
        raise ValueError(
            f"views must map names to lists of columns, or be a list of such lists, not {views!r}"
        )
    found: dict[str, list[Any]] = {}
    owners: dict[Any, Any] = {}
    for name, given in views.items():
        found[str(name)] = members = list(given) if pd.api.types.is_list_like(given) else [given]
        if not members:
            raise ValueError(f"views: {name!r} has no columns")
        try:
            require_columns(frame, members)
        except ValueError as error:
            raise ValueError(f"views: {name!r}: {error}") from None
        for column in members:
            if column in owners:
                raise ValueError(f"views: column {column!r} is in {owners[column]!r} and again in {name!r}")
            owners[column] = name
    return found
