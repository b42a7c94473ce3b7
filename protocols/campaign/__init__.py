"""A user's own table, driven through `Optimizer`: suggestions and the campaign report."""
