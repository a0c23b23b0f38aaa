"""Convex problems: a loss and a sum of penalised terms."""
