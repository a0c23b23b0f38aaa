"""Our own solvers. Each returns a point and proposes a dual point; the certificate judges both."""
