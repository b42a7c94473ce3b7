"""The report on a campaign of experiments: a spec's table, or the log of `minimize`."""
