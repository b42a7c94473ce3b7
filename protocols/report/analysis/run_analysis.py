"""The records and statistics of a run, from which the report's text, tables and figures are derived."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Literal

from bbo_env.policies.specialist.experience import Experience
from bbo_env.protocols.design.plan import Plan
from bbo_env.protocols.report.analysis.cells import CellsByProblem
from bbo_env.protocols.report.analysis.comparisons import PairedComparison
from bbo_env.protocols.report.analysis.problem_scores import EpisodeResult
from bbo_env.protocols.report.analysis.ranking import DEFAULT_REFERENCE, Ranking, rank_arms
from bbo_env.protocols.report.analysis.results import ArmResult, ProblemResult
from bbo_env.protocols.report.analysis.run_set import RunSet
from bbo_env.protocols.report.analysis.spending import SpendingTotals
from bbo_env.protocols.statistics import to_finite_float
from bbo_env.protocols.store.records import GateResult, LedgerEntry, Manifest, PracticeRound, Seal

RunState = Literal["unsealed", "candidate", "sealed", "unfinished", "finished"]


@dataclass(frozen=True)
class RunAnalysis:
    """A run's records, read once, with the statistics computed from them.

    Attributes:
        modified_files: Names of the files that differ from their recorded hashes.
        comparisons: The comparisons that the plan declares.
        runner_up_comparisons: The best arm against the second best, by problem name.
    """

    runs: RunSet
    experience: Experience | None
    rounds: list[PracticeRound]
    gate: GateResult | None
    seal: Seal | None
    ledger: list[LedgerEntry]
    modified_files: list[str]
    cells: CellsByProblem
    problems: list[ProblemResult]
    comparisons: list[PairedComparison]
    runner_up_comparisons: dict[str, PairedComparison]
    spending: list[SpendingTotals]

    @property
    def manifest(self) -> Manifest:
        """The run's manifest, or the union of those of several benchmarks."""
        return self.runs.manifest

    @property
    def plan(self) -> Plan:
        """The evaluation plan stored in the manifest."""
        return self.manifest.design.plan

    @property
    def is_benchmark(self) -> bool:
        """Whether the run is an exploratory benchmark instead of a study."""
        return self.manifest.design.study is None

    @property
    def is_specialist(self) -> bool:
        """Whether the run is a study that trains a specialist."""
        study = self.manifest.design.study
        return study is not None and study.is_specialist

    @cached_property
    def episode_count(self) -> int:
        """The number of stored episodes."""
        return sum(result.episodes for problem in self.problems for result in problem.arms)

    @property
    def round_verdict_counts(self) -> dict[str, int]:
        """The number of practice rounds with each verdict."""
        return dict(Counter(practice_round.verdict for practice_round in self.rounds))

    @cached_property
    def state(self) -> RunState:
        """The run's progress. `candidate` means that its champion failed the gate."""
        if self.gate and not self.gate.passed:
            return "candidate"
        if self.episode_count or self.is_benchmark:
            return "finished" if self.episode_count >= self.plan.episode_count else "unfinished"
        return "sealed" if self.seal else "unsealed"

    @cached_property
    def started_problems(self) -> list[ProblemResult]:
        """The problems with at least one episode. Those excluded from the verdict are sorted last."""
        started = [problem for problem in self.problems if any(result.episodes for result in problem.arms)]
        return sorted(started, key=lambda problem: problem.apart is not None)

    @cached_property
    def verdict_problems(self) -> list[ProblemResult]:
        """The problems that determine the verdict: those that are not excluded and have a scored episode."""
        return [
            problem
            for problem in self.started_problems
            if not problem.apart and problem.arms[0].unscored < problem.arms[0].episodes
        ]

    @cached_property
    def ranking(self) -> Ranking | None:
        """The ranking of a benchmark with several problems, or None. It needs at least one episode."""
        if not (self.is_benchmark and len(self.problems) > 1 and self.episode_count):
            return None
        results = self.list_episode_results()
        started_arms = {result.arm for result in results}
        arms = [arm for arm in self.plan.arms if arm.name in started_arms]
        reference = min(
            arms, key=lambda arm: (arm.name != DEFAULT_REFERENCE, arm.policy != DEFAULT_REFERENCE)
        )
        return rank_arms(results, reference.name)

    @cached_property
    def choice(self) -> str | None:
        """The recommended arm: the first of `ranking`, else the best on most problems or by mean rank."""
        if self.ranking:
            has_result = any(
                result.unscored < result.episodes for problem in self.problems for result in problem.arms
            )
            return self.ranking.arms[0].arm if self.state == "finished" and has_result else None
        ranks_by_arm = defaultdict(list)
        for problem in self.verdict_problems:
            for rank, result in enumerate(problem.arms):
                ranks_by_arm[result.arm].append(rank)
        problem_count = len(self.verdict_problems)

        def compute_priority(arm: str) -> tuple[bool, int, float, int]:
            ranks = ranks_by_arm[arm]
            win_count = ranks.count(0)
            return 2 * win_count > problem_count, len(ranks), -fmean(ranks), win_count

        return max(ranks_by_arm, key=compute_priority, default=None) if self.state == "finished" else None

    @property
    def primary_comparisons(self) -> list[PairedComparison]:
        """A study's primary pair on each included problem: its first with a harness, or else its first."""
        included_problems = {problem.problem for problem in self.started_problems if not problem.apart}
        eligible = [comparison for comparison in self.comparisons if comparison.problem in included_problems]
        if self.is_benchmark or not eligible:
            return []
        harness_arms = {arm.name for arm in self.plan.arms if arm.role == "harness"}
        primary = min(eligible, key=lambda comparison: comparison.arm not in harness_arms)
        return [
            comparison
            for comparison in eligible
            if (comparison.arm, comparison.against) == (primary.arm, primary.against)
        ]

    @cached_property
    def badges(self) -> dict[str, str]:
        """The badge of each arm that could otherwise be mistaken for a sealed harness or champion."""
        arms = self.plan.arms
        badges = {arm.name: arm.role.upper() for arm in arms if arm.role in ("unsealed", "ablation")}
        if self.state == "candidate":
            badges |= {arm.name: "CANDIDATE" for arm in arms if arm.role in ("champion", "harness")}
        return badges

    @cached_property
    def post_hoc_comparisons(self) -> list[PairedComparison]:
        """The runner-up comparisons whose pair the plan did not declare."""
        declared_keys = {comparison.pair_key for comparison in self.comparisons}
        return [
            comparison
            for comparison in self.runner_up_comparisons.values()
            if comparison.pair_key not in declared_keys
        ]

    def list_episode_results(self) -> list[EpisodeResult]:
        """Return the record of each stored episode that `rank_arms` takes, in the plan's order of arms."""
        cpu_times = self.runs.read_cpu_times()
        results = []
        for arm in self.plan.arms:
            for problem, cells in self.cells.items():
                if (cell := cells.get(arm.name)) is None:
                    continue
                columns = {
                    name: cell[name] for name in ("regret", "violation_rate", "best", "selected_regret")
                }
                results += [
                    EpisodeResult(
                        arm=arm.name,
                        problem=problem,
                        instance=instance,
                        cpu_seconds=cpu_times.get((arm.name, problem, instance)),
                        regret_curve=tuple(map(to_finite_float, curve)),
                        **{name: to_finite_float(values[index]) for name, values in columns.items()},
                    )
                    for index, (instance, curve) in enumerate(
                        zip(cell.instances, cell.anytime_regrets, strict=True)
                    )
                ]
        return results

    def format_arm(self, arm: str) -> str:
        """Return the name `arm`, followed by its badge in square brackets if it has one."""
        return f"{arm} [{self.badges[arm]}]" if arm in self.badges else arm

    def list_declared_comparisons(self, problem: str) -> list[PairedComparison]:
        """Return the comparisons that the plan declares on `problem`."""
        return [comparison for comparison in self.comparisons if comparison.problem == problem]

    def list_all_comparisons(self, problem: str | None = None) -> list[PairedComparison]:
        """Return the post hoc and the declared comparisons on `problem`, or by default on all problems."""
        comparisons = self.post_hoc_comparisons + self.comparisons
        return [comparison for comparison in comparisons if problem in (None, comparison.problem)]

    def get_problem_result(self, name: str) -> ProblemResult:
        """Return the result of the planned problem called `name`."""
        return next(problem for problem in self.problems if problem.problem == name)

    def get_arm_results(self, comparison: PairedComparison) -> tuple[ArmResult, ArmResult]:
        """Return the results of `comparison.arm` and `comparison.against`, in that order."""
        results = {result.arm: result for result in self.get_problem_result(comparison.problem).arms}
        return results[comparison.arm], results[comparison.against]
