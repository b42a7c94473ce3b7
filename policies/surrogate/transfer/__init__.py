"""Transfer learning from source tasks and from a user's prior, weighted by their fit to the new results."""
