"""The CSV log from which `minimize` and `Optimizer` resume."""
