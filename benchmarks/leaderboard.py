"""The leaderboard: `run` adds episodes to a results file, and `page` writes docs/leaderboard.md from it."""

import csv
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import click
from tabulate import tabulate

from bbo_env.problems import expand_problem_specs
from bbo_env.protocols.folder import RunFolder
from bbo_env.protocols.report import summarise
from bbo_env.protocols.report.analysis.problem_scores import EpisodeResult
from bbo_env.protocols.report.analysis.ranking import Ranking, rank_arms

RESULTS_PATH = Path(__file__).with_name("leaderboard.csv")
PAGE_PATH = Path(__file__).parents[1] / "docs" / "leaderboard.md"
SEED = 41
COLUMNS = ("arm", "problem", "instance", "regret", "violation_rate", "cpu_seconds")
FAST_POLICIES = ("random", "default", "optuna-tpe", "cma", "ngopt")
COCO = "--dim 5 --budget 30"


@dataclass(frozen=True)
class Section:
    """One ranking. `slow_policies` gives the smaller instance count of each further policy."""

    title: str
    suite: str
    options: str
    instance_count: int
    slow_policies: dict[str, int]

    def list_commands(self) -> list[str]:
        """Return the arguments of the `bbo bench` commands that fill one run directory."""
        counts = {" -p ".join(FAST_POLICIES): self.instance_count} | self.slow_policies
        common = f"-f {self.suite} {self.options}".strip()
        return [f"-p {policies} {common} --seed {SEED} -n {count}" for policies, count in counts.items()]


FEW_CONSTRAINTS = "coco:bbob-constrained:few-constraints"
MANY_CONSTRAINTS = "coco:bbob-constrained:" + ",".join(f"{first}-{first + 3}" for first in range(3, 54, 6))
SECTIONS = {
    "production": Section("Production-style problems", "production", "", 10, {"optuna-gp": 3, "ax": 1}),
    "mixint": Section(
        "COCO, mixed-integer", "coco:bbob-mixint", f"{COCO} --batch-size 5", 3, {"optuna-gp": 3}
    ),
    "few-constraints": Section("COCO, 1 or 3 constraints", FEW_CONSTRAINTS, COCO, 3, {"optuna-gp": 3}),
    "many-constraints": Section("COCO, more constraints", MANY_CONSTRAINTS, COCO, 1, {}),
    "noisy": Section("COCO, noisy", "coco:bbob-noisy", COCO, 1, {"optuna-gp": 1}),
    "biobj": Section("COCO, two goals", "coco:bbob-biobj", COCO, 1, {"optuna-gp": 1}),
}


def read_results() -> list[EpisodeResult]:
    """Return every episode of the results file."""
    with RESULTS_PATH.open(newline="") as file:
        return [
            EpisodeResult(arm, problem, int(instance), *(float(cell) if cell else None for cell in numbers))
            for arm, problem, instance, *numbers in list(csv.reader(file))[1:]
        ]


def write_results(results: list[EpisodeResult]) -> None:
    """Replace the results file, with five significant digits."""
    rows = ([getattr(result, column) for column in COLUMNS] for result in results)
    rounded = ([f"{cell:.5g}" if isinstance(cell, float) else cell for cell in row] for row in rows)
    with RESULTS_PATH.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([COLUMNS, *rounded])


def rank_section(section: Section, results: list[EpisodeResult]) -> Ranking:
    """Rank the optimisers on the problems of `section`."""
    problems = set(expand_problem_specs([section.suite]))
    return rank_arms([result for result in results if result.problem.partition("@")[0] in problems])


def count_lost_problems(ranking: Ranking) -> int:
    """Count the problems on which another optimiser has a lower share than `default`."""
    shares = next(arm.shares for arm in ranking.arms if arm.arm == "default")
    return sum(any(arm.shares.get(name, own) < own for arm in ranking.arms) for name, own in shares.items())


def format_estimate(value: float, low: float | None, high: float | None) -> str:
    """Format a score or a ratio, with its interval if it has one."""
    return f"{value:#.2g}" + ("" if low is None or low == high else f" ({low:#.2g} to {high:#.2g})")


def format_section(section: Section, results: list[EpisodeResult]) -> str:
    """Format one ranking as Markdown, with the problems on which `default` is not the best."""
    ranking = rank_section(section, results)
    rows = []
    for arm in ranking.arms:
        pair = None if arm.arm == "default" else ranking.get_comparison("default", arm.arm)
        score = format_estimate(arm.score, arm.low, arm.high)
        ratio = format_estimate(pair.ratio, pair.low, pair.high) if pair else ""
        violations = "" if arm.violation_rate is None else f"{arm.violation_rate:.0%}"
        size = f"{arm.problems} x {arm.min_instances}"
        rows.append([f"`{arm.arm}`", score, ratio, violations, f"{arm.cpu_seconds:.2f}", size])
    headers = ["optimiser", "score", "ratio", "violations", "seconds", "problems x instances"]
    lost_count, problem_count = count_lost_problems(ranking), ranking.arms[0].problems
    commands = "\n".join(f"bbo bench {arguments} --out DIR" for arguments in section.list_commands())
    return (
        f"## {section.title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}\n\n"
        f"Another optimiser has a lower share than `default` on {lost_count} of {problem_count} problems.\n\n"
        f"```sh no-run\n{commands}\n```\n"
    )


def format_page(results: list[EpisodeResult]) -> str:
    """Return the text of docs/leaderboard.md: its current introduction, then the rankings."""
    introduction = PAGE_PATH.read_text(encoding="utf-8").partition("\n## ")[0]
    return "\n".join([introduction, *(format_section(section, results) for section in SECTIONS.values())])


@click.group(help=__doc__)
def main() -> None: ...


@main.command("run")
@click.argument("directory", type=click.Path(path_type=Path))
@click.option("--jobs", "-j", default=2)
def run_sections(directory: Path, jobs: int) -> None:
    """Run the episodes that DIRECTORY lacks, and write the results file."""
    results = []
    for name, section in SECTIONS.items():
        for arguments in section.list_commands():
            command = ["bench", *shlex.split(arguments), "-j", str(jobs), "--out", str(directory / name)]
            subprocess.run([sys.executable, "-m", "bbo_env.cli", *command], check=True)
        results += summarise(RunFolder(directory / name)).list_episode_results()
    write_results(results)


@main.command("page")
def write_page() -> None:
    """Write docs/leaderboard.md."""
    PAGE_PATH.write_text(format_page(read_results()), encoding="utf-8")


if __name__ == "__main__":
    main()
