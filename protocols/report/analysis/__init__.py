"""Statistics of a run, computed from its stored records."""
