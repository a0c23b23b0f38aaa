"""Running someone's solver, or a part of one, over many cases."""
