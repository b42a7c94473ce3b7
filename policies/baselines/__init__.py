"""Baseline policies: established optimisers, one module each."""
