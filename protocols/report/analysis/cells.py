"""Single-pass aggregation of a run's episodes into cells. A cell is one arm on one problem."""

from array import array
from collections import Counter, defaultdict

import numpy as np

from bbo_env.policies.episode import Trajectory
from bbo_env.problems import is_built_in
from bbo_env.protocols.report.analysis.run_set import COUNTER_NAMES, RunSet
from bbo_env.protocols.report.analysis.signatures import (
    REFERENCE_BOX_WIDTH,
    TrajectorySignatures,
    compute_signatures,
)
from bbo_env.protocols.store.records import Episode, Seal
from bbo_env.space import Array

SCORECARD_STEPS = (5, 10, 15, 20)
MAX_CURVE_POINTS = 50
MAX_STORED_FAILURES = 20
BUDGET_SHARES = np.arange(1, 21) / 20  # the points of the anytime curve
_OTHER_BOX_PREFIXES = ("production:", "multiobjective:", "coco:bbob-mixint")  # their axes differ in width
_SCORE_FIELDS = ("best", "regret", "optimum", "scale", "baseline", "selected_regret")


def compute_feasible_values(episode: Trajectory) -> Array:
    """Return the true minimised values, with inf where an evaluation failed or violated a constraint."""
    ys = np.array([np.inf if y is None else y for y in episode.scored_ys])
    if episode.scored_slacks:
        ys[(np.array(episode.scored_slacks) < 0).any(axis=1)] = np.inf
    return ys


def compute_best_so_far(episode: Trajectory, budget: int) -> Array:
    """Return the true best feasible value after each evaluation, shape (budget,).

    Before the first feasible evaluation, the value is `episode.baseline`, else `episode.worst`, else NaN.
    The baseline is also an upper bound on the whole curve, except in episodes of format 1.
    """
    if episode.best_curve:
        return np.pad(np.array(episode.best_curve, dtype=float), (0, budget - len(episode.ys)), mode="edge")
    curve = np.full(budget, np.inf)
    curve[: len(episode.ys)] = compute_feasible_values(episode)
    curve = np.minimum.accumulate(curve)
    fallback = episode.worst if episode.baseline is None else episode.baseline
    curve[np.isinf(curve)] = np.nan if fallback is None else fallback
    if episode.deployed_counts and episode.baseline is not None:
        return np.fmin(curve, episode.baseline)
    return curve


def _describe_no_result(episode: Trajectory) -> str:
    """Return why `episode` has no best value, as the predicate of a sentence."""
    if episode.error is not None:
        return "ended in an error before any result"
    if not episode.ys:
        return "stopped before the first evaluation"
    return "had only failed evaluations" if all(y is None for y in episode.ys) else "found nothing feasible"


class CellStatistics:
    """Per-episode statistics of one arm on one problem.

    `cell[column]` has one value per episode, or NaN where it is undefined. The columns are `_SCORE_FIELDS`,
    the trajectory signatures, `mean_best` (the mean of the best-so-far curve), `best_proposed` (the best
    feasible proposal, or else the baseline) and `violation_rate`.

    Args:
        budget: Number of evaluations per episode.
        axis_scales: Multipliers that rescale points for the signatures, or None to skip the signatures.

    Attributes:
        steps: Evaluation counts at which `curves` is sampled.
        failures: Instance number and message of the first `MAX_STORED_FAILURES` failed episodes.
        includes_baseline: Whether an episode's best value includes the baseline setting's.
        has_several_goals: Whether the best value is minus the hypervolume.
        is_scalarized: Whether the policy saw a scalarisation of the goals.
    """

    def __init__(self, budget: int, axis_scales: Array | float | None) -> None:
        uniform_steps = np.linspace(1, budget, min(budget, MAX_CURVE_POINTS)).round().astype(int)
        self.steps = np.union1d(uniform_steps, np.minimum(SCORECARD_STEPS, budget))
        self.instances: list[int] = []
        self.counts: Counter[str] = Counter()
        self.no_result_causes: Counter[str] = Counter()
        self.failures: list[tuple[int, str]] = []
        self.dim = 0
        self.maximize = False
        self.is_resampled = False
        self.is_constrained = False
        self.includes_baseline = False
        self.has_several_goals = False
        self.is_scalarized = False
        self.batch_size = 1
        self._share_indices = np.ceil((BUDGET_SHARES * budget).round(6)).astype(int) - 1
        self._budget = budget
        self._axis_scales = axis_scales
        self._columns: dict[str, array[float]] = defaultdict(lambda: array("d"))

    def __getitem__(self, column: str) -> Array:
        return np.array(self._columns[column])

    @property
    def curves(self) -> Array:
        """Best-so-far values, shape (episodes, len(steps))."""
        return self["curve"].reshape(-1, len(self.steps))

    @property
    def anytime_regrets(self) -> Array:
        """Regret at each of `BUDGET_SHARES`, shape (episodes, len(BUDGET_SHARES))."""
        curves = self["anytime_best"].reshape(-1, len(BUDGET_SHARES))
        return (curves - self["optimum"][:, None]) / self["scale"][:, None]

    def add_episode(self, episode: Episode) -> None:
        """Append the statistics of `episode`, without retaining its points."""
        self.instances.append(episode.instance)
        self.maximize = episode.maximize
        self.is_resampled = episode.resampled
        self.includes_baseline = episode.deployed_counts
        self.is_constrained |= bool(episode.slacks)
        self.has_several_goals |= bool(episode.goal_values)
        self.is_scalarized |= episode.scalarized
        self.batch_size = episode.batch_size
        self.dim = max(self.dim, len(episode.xs[0]) if episode.xs else 0)
        violation_count = sum(min(slack, default=0) < 0 for slack in episode.scored_slacks)
        self._update_counts(episode, violation_count)
        curve = compute_best_so_far(episode, self._budget)
        self._columns["curve"].frombytes(curve[self.steps - 1].tobytes())
        self._columns["anytime_best"].frombytes(curve[self._share_indices].tobytes())
        values = {name: getattr(episode, name) for name in _SCORE_FIELDS}
        values |= self._compute_signatures(episode)._asdict()
        values["mean_best"] = curve.mean()
        values["violation_rate"] = violation_count / len(episode.ys) if episode.slacks else None
        best_proposed = compute_feasible_values(episode).min(initial=np.inf)
        values["best_proposed"] = episode.baseline if np.isinf(best_proposed) else best_proposed
        for name, value in values.items():
            self._columns[name].append(np.nan if value is None else value)

    def _update_counts(self, episode: Episode, violation_count: int) -> None:
        self.counts.update(
            evaluations=len(episode.ys),
            failed_evaluations=episode.ys.count(None),
            violations=violation_count,
            errors=episode.error is not None,
            unscored=episode.best is None,
            early_stops=episode.stopped_early,
            **{name: episode.counters.get(name, 0) for name in COUNTER_NAMES},
        )
        if episode.best is None:
            self.no_result_causes[_describe_no_result(episode)] += 1
        if (episode.error is not None or episode.best is None) and len(self.failures) < MAX_STORED_FAILURES:
            self.failures.append((episode.instance, episode.error or f"It {_describe_no_result(episode)}."))

    def _compute_signatures(self, episode: Episode) -> TrajectorySignatures:
        scales = self._axis_scales
        if scales is None or not episode.xs or np.size(scales) not in (1, len(episode.xs[0])):
            return TrajectorySignatures()
        return compute_signatures(np.array(episode.xs) * scales, compute_feasible_values(episode))


CellsByProblem = dict[str, dict[str, CellStatistics]]


def read_cells(runs: RunSet, seal: Seal | None) -> CellsByProblem:
    """Return the statistics of every planned cell by problem and arm, including cells without episodes."""
    plan = runs.manifest.design.plan
    cells = {
        problem: {
            arm.name: CellStatistics(runs.budgets[problem], _compute_axis_scales(problem, seal))
            for arm in plan.arms
            if problem in arm.problems
        }
        for problem in plan.problems
    }
    for episode in runs.iter_episodes():
        cells[episode.problem][episode.arm].add_episode(episode)
    return cells


def _compute_axis_scales(problem: str, seal: Seal | None) -> Array | float | None:
    """Return the multipliers that give each axis `REFERENCE_BOX_WIDTH`, or None if the bounds are unknown."""
    if is_built_in(problem) and not problem.startswith(_OTHER_BOX_PREFIXES):
        return 1.0
    if seal is None or problem not in seal.bounds:
        return None
    bounds = zip(*seal.bounds[problem], strict=False)
    return np.array([REFERENCE_BOX_WIDTH / (high - low or 1) for low, high in bounds])
