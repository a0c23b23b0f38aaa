"""The solver tuned to the three terms of Yang et al."""
