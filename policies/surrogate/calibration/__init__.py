"""Predictions in the outcomes' units, calibrated by cross-validation."""
