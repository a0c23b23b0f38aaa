"""Douglas–Rachford splitting: any terms, with their overlap taken exactly by a ridge regression."""
