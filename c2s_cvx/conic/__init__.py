"""Proofs for any convex CVXPY problem. docs/proofs.md derives them, and says what they cover.

`cones` and `bound` are the rigorous part, and import no solver. Whatever `search` proposes is only a guess.
"""
