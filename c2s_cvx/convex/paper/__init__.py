"""The model of Yang et al. (2018) under the paper's own names: θ, P and U."""
