"""Named and drawn problems, and how a failing one is made small."""
