"""Export of a run for other tools and for publication."""
