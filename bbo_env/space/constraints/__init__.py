"""Parameter constraints (rules between factors): parsing, feasibility tests and projection."""
