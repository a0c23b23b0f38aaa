"""Loading the real hierarchical data sets from a folder. docs/studies.md says where each comes from."""

from pathlib import Path

import pandas as pd


def load(folder, name):
    """A frame with `attribute`, `user` and features or pairs; the targets; and the items, for pairs."""
    folder, items = Path(folder), None
    if name == "Hsb82":
        frame = pd.read_csv(folder / "Hsb82.csv").drop(columns=["rownames", "cses"])
        frame = frame.rename(columns={"sector": "attribute", "school": "user", "mAch": "y"})
    elif name == "soundquality":
        frame = pd.read_csv(folder / "soundquality_comparisons.csv.gz")
        items = pd.read_csv(folder / "soundquality_items.csv.gz", index_col=0)
    else:
        frame = pd.read_csv(folder / f"{name}.csv.gz")
    return frame.drop(columns="y"), frame["y"].to_numpy(float), items


def design(frame, items=None):
    """The numeric features: indicators for text, or each pair's first item minus its second."""
    if items is not None:
        return items.loc[frame["first"]].to_numpy(float) - items.loc[frame["second"]].to_numpy(float)
    return pd.get_dummies(frame.drop(columns=["attribute", "user"]), drop_first=True).to_numpy(float)


def codes(frame):
    """Each row's attribute and task, as numbers."""
    return frame.groupby("attribute").ngroup().to_numpy(), frame.groupby(
        ["attribute", "user"]
    ).ngroup().to_numpy()
