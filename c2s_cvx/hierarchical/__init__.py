"""The hierarchical model of Yang et al. (2018): weights = common + attribute + user."""
