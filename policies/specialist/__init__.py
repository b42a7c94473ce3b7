"""Champion policies, including specialists, which use the evaluations gathered during practice."""
