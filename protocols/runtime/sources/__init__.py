"""The user's code and data files that a run depends on, and whether they have changed."""
