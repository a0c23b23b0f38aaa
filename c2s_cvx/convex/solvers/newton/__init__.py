"""A Newton method that needs only each penalty's proximal operator, and what it shares with the solvers."""
