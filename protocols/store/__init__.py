"""The storage format of a run, and crash-safe files."""
