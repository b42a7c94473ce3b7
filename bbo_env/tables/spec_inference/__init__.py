"""Draft a spec for a table: the user assigns the columns' roles, and the domains are inferred."""
