"""One module for each production problem. Each defines `PROBLEM`."""
