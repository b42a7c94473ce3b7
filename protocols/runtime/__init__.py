"""Execution of a run: opening its directory, scheduling episodes, and logging and metering model calls."""
