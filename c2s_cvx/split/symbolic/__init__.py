"""method="cvxpy" for SPLIT: models of the convex subproblems, and the alternation over them."""
