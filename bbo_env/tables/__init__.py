"""Tables of experiments: spreadsheet parsing, table specs and table-based benchmarks."""
