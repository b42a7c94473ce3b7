"""The `production` suite: problems with binding constraints, noise, batches and mixed factors.

Each problem credits the source of its formulas. They are written from memory, with ranges and many constants
of our own, so their optima are not the published ones.
"""
