"""Judging one answer: proven bounds on its error, and the cause of that error."""
