"""Block coordinate descent: over the columns of a sparse X, or over whole crossed terms."""
