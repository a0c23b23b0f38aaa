"""Seeded data from known models."""

from c2s_cvx.datasets.hierarchical import Simulation, paper_simulation
from c2s_cvx.datasets.split import PlantedSplit, planted_split

__all__ = ["PlantedSplit", "Simulation", "paper_simulation", "planted_split"]
