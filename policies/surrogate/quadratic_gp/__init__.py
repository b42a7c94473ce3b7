"""A Gaussian process whose mean function is a power of a quadratic."""
