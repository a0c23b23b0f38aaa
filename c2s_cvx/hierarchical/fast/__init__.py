"""The fast solver. docs/fast-solver.md explains it."""
