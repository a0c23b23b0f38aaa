"""Plumbing that both models share. Nothing here is public."""
