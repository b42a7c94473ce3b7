"""Prompts that ask a model for programs, objectives, priors and texts, and validation of its replies."""
