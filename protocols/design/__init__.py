"""The study configuration and the evaluation plan, which are fixed before a run starts."""
