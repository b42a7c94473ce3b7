"""Export in IOHprofiler's log format, for IOHanalyzer and `iohinspector`.

The logs are written from the stored episodes, because `ioh`'s logger would re-evaluate every point.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bbo_env.protocols.report.analysis.cells import compute_feasible_values
from bbo_env.protocols.report.analysis.results import ComparisonMetric
from bbo_env.protocols.report.analysis.run_analysis import RunAnalysis
from bbo_env.protocols.report.parts.formatting import slugify, to_single_line
from bbo_env.protocols.statistics import to_finite_float
from bbo_env.protocols.store.records import Episode
from bbo_env.space import Array

FORMAT_VERSION = "0.3.15"
_BBOB_FUNCTION_IDS = {f"bbob:{number}": number for number in range(1, 25)}
_FIRST_CUSTOM_FUNCTION_ID = 101
_MAX_INSTANCE_ID = 2**16 - 1  # the largest that `iohinspector` can store


def write_iohprofiler_logs(
    analysis: RunAnalysis, episodes: Iterable[Episode], output_directory: Path
) -> None:
    """Write one subdirectory of logs per arm. Instance ids count from 1 in the plan's order for every arm."""
    metrics = {problem.problem: problem.measure for problem in analysis.problems}
    arm_directories = {
        arm.name: output_directory / f"{number}-{slugify(arm.name)}"
        for number, arm in enumerate(analysis.plan.arms, 1)
    }
    function_ids = {
        problem: _BBOB_FUNCTION_IDS.get(problem, number)
        for number, problem in enumerate(analysis.plan.problems, _FIRST_CUSTOM_FUNCTION_ID)
    }
    dims = {
        problem: max((cell.dim for cell in cells.values()), default=0)
        for problem, cells in analysis.cells.items()
    }
    stems = {problem: f"f{function_id}_{slugify(problem)}" for problem, function_id in function_ids.items()}
    data_paths = {
        problem: f"data_{stems[problem]}/IOHprofiler_f{function_id}_DIM{dims[problem]}.dat"
        for problem, function_id in function_ids.items()
    }
    runs_by_cell: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for episode in episodes:
        metric = metrics[episode.problem]
        runs = runs_by_cell[episode.problem, episode.arm]
        values = _compute_raw_y(episode, metric)
        path = arm_directories[episode.arm] / data_paths[episode.problem]
        if not runs:
            path.parent.mkdir(parents=True)
        with path.open("a", encoding="ascii") as file:
            file.write("evaluations raw_y\n")
            file.writelines(f"{step} {value!r}\n" for step, value in enumerate(values.tolist(), 1))
        best_index = int(np.argmin(metric.sign * values))
        best = {
            "evals": best_index + 1,
            "y": to_finite_float(values[best_index]),
            "x": episode.xs[best_index] if episode.xs else [],
        }
        runs.append({"instance": len(runs) % _MAX_INSTANCE_ID + 1, "evals": len(values), "best": best})
    for (problem, arm), runs in runs_by_cell.items():
        metadata = {
            "version": FORMAT_VERSION,
            "suite": "bbo-env",
            "function_id": function_ids[problem],
            "function_name": to_single_line(problem),
            "maximization": metrics[problem].higher_is_better,
            "algorithm": {"name": to_single_line(analysis.format_arm(arm)), "info": metrics[problem].name},
            "attributes": ["evaluations", "raw_y"],
            "scenarios": [{"dimension": dims[problem], "path": data_paths[problem], "runs": runs}],
        }
        metadata_path = arm_directories[arm] / f"IOHprofiler_{stems[problem]}.json"
        metadata_path.write_text(json.dumps(metadata), encoding="ascii")


def _compute_raw_y(episode: Episode, metric: ComparisonMetric) -> Array:
    """Return `metric` for each evaluation, with the worst infinite value for an infeasible one.

    The best logged value must equal the episode's reported result. So the baseline value, if included in
    that result, bounds the first entry, and an episode without a feasible point ends with its fallback value.
    If the episode stores its curve, as with several goals, the values are the best so far.
    """
    values = compute_feasible_values(episode) if episode.ys else np.array([np.inf])
    if episode.best_curve:
        values = np.array([np.inf if best is None else best for best in episode.best_curve])
    elif episode.deployed_counts and episode.baseline is not None:
        values[0] = min(values[0], episode.baseline)
    if episode.best is not None and np.isinf(values).all():
        values[-1] = episode.best
    if metric.name == "regret" and episode.optimum is not None:
        return (values - episode.optimum) / episode.scale
    return metric.sign * values
