"""Acquisition functions and their maximisation. All points are in `NormalizedSpace` coordinates."""
