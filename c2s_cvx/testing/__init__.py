"""Checking answers, solvers and the papers."""
