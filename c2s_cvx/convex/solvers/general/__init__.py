"""The fast solver for any terms: splitting for dense X, coordinate descent for sparse X."""
