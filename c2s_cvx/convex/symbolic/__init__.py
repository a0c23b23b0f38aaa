"""The CVXPY model, and the route that solves through it."""
