"""Language model providers, with their shared retry, endpoint and spending logic."""
