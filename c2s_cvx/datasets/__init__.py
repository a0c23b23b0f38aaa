"""Seeded data from known models."""

from c2s_cvx.datasets.split import PlantedSplit, planted_split

__all__ = ["PlantedSplit", "planted_split"]
