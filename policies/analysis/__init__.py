"""Analysis of the results so far: recommendations, uncertainty, sensitivity and model diagnostics."""
