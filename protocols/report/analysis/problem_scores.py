"""The per-episode records that a ranking is computed from, and each arm's share of regret on one problem."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bbo_env.space import Array

SHARE_FLOOR = 0.01
NO_RESULT_PENALTY = 2  # an episode without a result gets this multiple of its problem's largest regret
NO_OPTIMUM = "the optimum is unknown"
NO_RESULT = "no episode has a result"
NO_REFERENCE = "the reference did not run"
_MAX_REGRET = 1e150  # sums and ratios of smaller values cannot overflow
_TIE_TOLERANCE = 1e-12  # relative


@dataclass(frozen=True)
class EpisodeResult:
    """What a ranking needs of one episode.

    Attributes:
        regret: The true final regret. None if the episode has no result or the optimum is unknown.
        violation_rate: Fraction of evaluations that truly violated a constraint. None without constraints.
        cpu_seconds: The policy's CPU time, if it is known.
        best: The best minimised value. It is needed only if the optimum is unknown.
        selected_regret: The true regret of the point that looked best, if the problem is noisy.
        regret_curve: Regret at equally spaced shares of the budget, ending at 1, with NaN or None before the
            first result. All curves have the same length, which may be 0.
    """

    arm: str
    problem: str
    instance: int
    regret: float | None
    violation_rate: float | None = None
    cpu_seconds: float | None = None
    best: float | None = None
    selected_regret: float | None = None
    regret_curve: Sequence[float | None] = ()

    @property
    def has_result(self) -> bool:
        """Whether the episode has a regret or a best value."""
        return self.regret is not None or self.best is not None


class ProblemScores:
    """The results of all arms on one problem, aligned by instance.

    Args:
        results: The episodes of the problem, at least one.
        reference: The arm whose mean regret is the denominator of every share.

    Attributes:
        results: The episodes by arm.
        omission_reason: Why the problem has no shares, or an empty string.
    """

    def __init__(self, results: Sequence[EpisodeResult], reference: str) -> None:
        self.name = results[0].problem
        self.reference = reference
        self.results: dict[str, list[EpisodeResult]] = defaultdict(list)
        for result in results:
            self.results[result.arm].append(result)
        instances = sorted({result.instance for result in results})
        self.instance_count = len(instances)
        columns = {instance: index for index, instance in enumerate(instances)}
        self._columns = {arm: [columns[row.instance] for row in rows] for arm, rows in self.results.items()}
        self._masks = {
            arm: np.bincount(indices, minlength=len(instances)) > 0 for arm, indices in self._columns.items()
        }
        if sum(mask.sum() for mask in self._masks.values()) < len(results):
            raise ValueError(f"results has two episodes of one arm on one instance of {self.name}.")
        self._has_optimum = not any(result.regret is None and result.has_result for result in results)
        reasons = {
            NO_RESULT: not any(result.has_result for result in results),
            NO_OPTIMUM: not self._has_optimum,
            NO_REFERENCE: reference not in self.results,
        }
        self.omission_reason = next((reason for reason, applies in reasons.items() if applies), "")
        self._values = self._align_field("regret" if self._has_optimum else "best")
        self._regrets = _penalize_missing(self._values)
        self._selected_regrets = None
        if any(result.selected_regret is not None for result in results):
            self._selected_regrets = _penalize_missing(self._align_field("selected_regret"))
        self._curves = None
        if len({len(result.regret_curve) for result in results}) == 1 and len(results[0].regret_curve):
            self._curves = _penalize_missing(self._align_field("regret_curve"))

    @property
    def is_solved_by_reference(self) -> bool:
        """Whether the reference has no regret on any of its instances."""
        return (
            not self.omission_reason and not self._regrets[self.reference][self._masks[self.reference]].any()
        )

    def get_common_mask(self, *arms: str) -> NDArray[np.bool_]:
        """Return whether all `arms` ran each instance, shape (instances,)."""
        absent = np.zeros(self.instance_count, dtype=bool)
        return np.logical_and.reduce([self._masks.get(arm, absent) for arm in arms])

    def draw_weights(self, resample_count: int, rng: np.random.Generator) -> Array:
        """Return a row of ones, then each instance's count in each resample: (1 + resample_count, instances).

        Instances are drawn among those that the same arms ran, so every arm keeps its number of instances.
        """
        _, strata = np.unique(np.array(list(self._masks.values())), axis=1, return_inverse=True)
        weights = np.ones((1 + resample_count, self.instance_count))
        for stratum in np.unique(strata):
            columns = np.flatnonzero(strata == stratum)
            size = len(columns)
            weights[1:, columns] = rng.multinomial(size, np.full(size, 1 / size), resample_count)
        return weights

    def compute_shares(self, arm: str, weights: Array) -> Array:
        """Return the floored share of `arm` for each row of `weights`, which has the shape (n, instances)."""
        return _divide_regrets(weights @ self._regrets[arm], weights @ self._regrets[self.reference])

    def compute_share_curve(self, arm: str) -> Array:
        """Return the regret curve of `arm` as shares of the reference's final regret, or no values."""
        if self._curves is None:
            return np.empty(0)
        mask = self.get_common_mask(arm, self.reference)
        return _divide_regrets(self._curves[arm][mask].sum(axis=0), self._regrets[self.reference][mask].sum())

    def compute_selected_share(self, arm: str) -> float | None:
        """Return the selected regret of `arm` as a floored share of the reference's. None without noise."""
        if (regrets := self._selected_regrets) is None:
            return None
        mask = self.get_common_mask(arm, self.reference)
        return float(_divide_regrets(regrets[arm][mask].sum(), regrets[self.reference][mask].sum()))

    def compare_arms(self, arm: str, against: str) -> int | None:
        """Return 1 if `arm` is better on the common instances, -1 if worse, 0 if tied, and None without any.

        The arm with fewer episodes without a result is better, and else the one with the lower mean.
        """
        mask = self.get_common_mask(arm, against)
        if not mask.any() or self.omission_reason == NO_RESULT:
            return None
        first, second = self._values[arm][mask], self._values[against][mask]
        if missing_difference := np.isnan(second).sum() - np.isnan(first).sum():
            return int(np.sign(missing_difference))
        is_paired = ~np.isnan(first + second)
        first_sum, second_sum = first[is_paired].sum(), second[is_paired].sum()
        if np.isclose(first_sum, second_sum, rtol=_TIE_TOLERANCE, atol=0):
            return 0
        return 1 if first_sum < second_sum else -1

    def _align_field(self, name: str) -> dict[str, Array]:
        """Return the field `name` by arm, with a row for each instance, and NaN where it has no value."""
        aligned = {}
        for arm, results in self.results.items():
            values = np.array([getattr(result, name) for result in results], dtype=float)
            aligned[arm] = np.full((self.instance_count, *values.shape[1:]), np.nan)
            aligned[arm][self._columns[arm]] = values.clip(-_MAX_REGRET, _MAX_REGRET)
        return aligned


def _penalize_missing(regrets: dict[str, Array]) -> dict[str, Array]:
    """Floor `regrets` at 0, and replace NaN by a penalty. On a curve it depends on that and later steps."""
    largest = np.fmax.reduce(np.concatenate(list(regrets.values())), initial=0)
    if largest.ndim:
        largest = np.maximum.accumulate(largest[::-1])[::-1]
    penalty = np.where(largest > 0, NO_RESULT_PENALTY * largest, 1.0)
    return {arm: np.where(np.isnan(values), penalty, values.clip(min=0)) for arm, values in regrets.items()}


def _divide_regrets(regrets: Array | float, reference_regrets: Array | float) -> Array:
    """Return the floored ratio. Against a regret of 0 it is 1 for another 0, and else 1 / `SHARE_FLOOR`."""
    ratios = regrets / np.maximum(reference_regrets, 1 / _MAX_REGRET)
    fallback = np.where(np.greater(regrets, 0), 1 / SHARE_FLOOR, 1.0)
    return np.where(np.greater(reference_regrets, 0), np.maximum(ratios, SHARE_FLOOR), fallback)
