"""method="fast" for SPLIT: compiled descent on the reduced problem, with no use of CVXPY."""
