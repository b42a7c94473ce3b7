"""The proposal strategies of the default optimiser, one in each module."""
