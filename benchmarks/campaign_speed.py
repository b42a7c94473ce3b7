"""CPU time and memory of `bbo suggest -n 4` and `bbo report`, by the number of rows and source rows."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import BBO_EXECUTABLE, measure_command, print_table

# The rows of the target task, the number of source tasks, and the rows of each.
TABLE_SIZES = [(8, 0, 0), (8, 10, 50), (8, 50, 1000), (50, 0, 0), (5000, 0, 0)]
REPEAT_COUNT = 3
SPEC_TEXT = """table = "runs.csv"
maximize = "yield"
constraints = ["impurity <= 1.2"]
[factors]
substrate = { values = ["task 0"] }
ligand = { values = ["L0", "L1", "L2", "L3", "L4", "L5"] }
""" + "".join(f"{name} = {{ low = 0, high = 1 }}\n" for name in "abcde")


def _generate_table(row_count: int, source_count: int, rows_per_source: int) -> pd.DataFrame:
    """Return synthetic rows of the target task, number 0, and of `source_count` source tasks."""
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(source_count + 1), [row_count, *[rows_per_source] * source_count])
    x, ligand = rng.random((len(task), 5)), rng.integers(6, size=len(task))
    loss = np.square(x - rng.normal(0.6, 0.1, (source_count + 1, 5))[task]).sum(axis=1) + 0.1 * ligand
    columns = {"substrate": [f"task {index}" for index in task], "ligand": [f"L{level}" for level in ligand]}
    outcomes = {"yield": 100 * np.exp(-loss) + rng.normal(size=len(task)), "impurity": x[:, 0] + x[:, 1]}
    return pd.DataFrame(x, columns=list("abcde")).assign(**columns, **outcomes).round(4)


def main() -> None:
    usage = {}
    with tempfile.TemporaryDirectory() as directory:
        (spec_path := Path(directory, "spec.toml")).write_text(SPEC_TEXT)
        for size in TABLE_SIZES:
            _generate_table(*size).to_csv(spec_path.with_name("runs.csv"), index=False)
            for name, *options in [["suggest", "-n", 4], *([["report"]] if size[0] > 8 else [])]:
                command = [BBO_EXECUTABLE, name, spec_path, *options]
                runs = [measure_command(*command, OMP_NUM_THREADS="1") for _ in range(REPEAT_COUNT)]
                usage[f"{name}, {size[0]} rows, {size[1] * size[2]} source rows"] = min(runs)
    print_table("Whole commands", pd.DataFrame(usage.values(), index=list(usage)))


if __name__ == "__main__":
    main()
