"""Surrogate models of a task's outcomes. They are fitted to a history and predict; they propose no points."""
