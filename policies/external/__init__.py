"""A policy that delegates to an optimiser in a child process."""
