"""How X is held, and its products with weights and with dual points."""
