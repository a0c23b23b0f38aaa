"""A loss and a sum of terms on some rows: what the solvers and the certificate work on."""
