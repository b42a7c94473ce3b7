"""Cross-validation of the surrogate: fits to all training rows, and to all but one fold at a time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bbo_env.history import History
from bbo_env.policies.surrogate.calibration.ensemble import MomentMatchedEnsemble
from bbo_env.policies.surrogate.config import SurrogateConfig
from bbo_env.policies.surrogate.surrogate import Surrogate
from bbo_env.policies.surrogate.training_data import impute_with_median
from bbo_env.space import Array, Mask
from bbo_env.task import Task

MAX_SETTINGS = 200  # distinct settings in the training data
MAX_HELD_OUT_ROWS = 10_000
_FOLD_COUNT = 5
_MAX_LEAVE_ONE_OUT_ROWS = 12
_REPEATED_FIT_COUNT = 3  # independent fits to all training rows, which are averaged
_MAX_REPEATED_FIT_ROWS = 100  # with more training rows, there is a single fit
_MAX_SETTINGS_PER_ROW = 0.8  # below this ratio, replicates are common enough for folds of whole settings


def get_outcome_values(history: History, outcome: str) -> Array:
    """Return the value of `outcome` in each row, with NaN for failed rows."""
    return np.where(history.failed, np.nan, history.get_outcome(outcome))


class HeldOutPredictions(NamedTuple):
    """Predictions for rows of the history, each by a model that was not fitted to that row.

    Attributes:
        row_indices: Indices into the history, shape (k,), as are all fields.
        observed: The observed values.
        predicted: The predictive medians.
        z_scores: The standardised residuals.
        baseline: The constant prediction: the training rows' latent mean, in the outcome's units.
    """

    row_indices: NDArray[np.intp]
    observed: Array
    predicted: Array
    z_scores: Array
    baseline: Array


class _Fold(NamedTuple):
    test_mask: Mask
    surrogates: list[Surrogate]


class CrossValidation:
    """Surrogates for all rows in `training_mask`, and for each fold of them.

    The rows outside `training_mask`, subsampled evenly to `MAX_HELD_OUT_ROWS`, are a fixed test set.

    Attributes:
        full_surrogates: Independent fits to all training rows.
    """

    def __init__(self, task: Task, history: History, training_mask: Mask) -> None:
        self._task = task
        self._history = history
        self._training_mask = training_mask
        training_count = training_mask.sum()
        fit_count = _REPEATED_FIT_COUNT if training_count <= _MAX_REPEATED_FIT_ROWS else 1
        self.full_surrogates = self._build_surrogates(training_mask, seed=0, count=fit_count)

        stride = len(history) // MAX_HELD_OUT_ROWS + 1
        test_mask = ~training_mask & (np.arange(len(history)) % stride == 0)
        self._row_folds = [
            *self._build_folds(np.arange(training_count)),
            _Fold(test_mask, self.full_surrogates),
        ]
        settings, setting_indices = np.unique(history.x[training_mask], axis=0, return_inverse=True)
        has_many_replicates = len(settings) < _MAX_SETTINGS_PER_ROW * training_count
        self._setting_folds = self._build_folds(setting_indices) if has_many_replicates else []

    def build_full_ensemble(self, outcome: str) -> MomentMatchedEnsemble | None:
        """Return the ensemble fitted to all training rows, or None if `outcome` is constant in them."""
        return self._build_ensemble(outcome, self.full_surrogates, self._training_mask)

    def predict_held_out(self, outcome: str, *, by_setting: bool = False) -> HeldOutPredictions:
        """Predict `outcome` in each fold's test rows.

        Args:
            by_setting: Hold out all replicates of a setting together. The result is then empty unless
                replicates are common.
        """
        values = get_outcome_values(self._history, outcome)
        is_observed = ~np.isnan(values)
        relative_noise = _compute_relative_noise(self._history, outcome)
        fold_results = [np.empty((len(HeldOutPredictions._fields), 0))]
        for test_mask, surrogates in self._setting_folds if by_setting else self._row_folds:
            rows = np.flatnonzero(test_mask & is_observed)
            training_mask = self._training_mask & ~test_mask & is_observed
            if not (len(rows) and training_mask.any()):
                continue
            if ensemble := self._build_ensemble(outcome, surrogates, training_mask):
                distribution = ensemble.predict(self._history.x[rows])
                medians = distribution.compute_observation_quantiles(0)
                row_noise = distribution.noise_variance * relative_noise[rows]
                z_scores = replace(distribution, noise_variance=row_noise).compute_z_scores(values[rows])
                baseline = np.full(
                    len(rows), ensemble.transform.to_outcome(np.asarray(ensemble.training_mean))
                )
                fold_results.append(np.array([rows, values[rows], medians, z_scores, baseline]))
        row_indices, *columns = np.hstack(fold_results)
        return HeldOutPredictions(row_indices.astype(int), *columns)

    def _build_folds(self, groups: NDArray[np.intp]) -> list[_Fold]:
        """Split the training rows at random, keeping rows with the same index in `groups` in one fold."""
        group_count = int(groups.max(initial=-1)) + 1
        fold_count = group_count if len(groups) <= _MAX_LEAVE_ONE_OUT_ROWS else min(group_count, _FOLD_COUNT)
        shuffled_groups = np.random.default_rng(0).permutation(group_count)[groups]
        fold_indices = np.full(len(self._training_mask), -1)
        fold_indices[self._training_mask] = shuffled_groups % max(fold_count, 1)
        folds = []
        for fold_index in range(fold_count):
            test_mask = fold_indices == fold_index
            surrogates = self._build_surrogates(
                self._training_mask & ~test_mask, seed=fold_index + 1, count=1
            )
            folds.append(_Fold(test_mask, surrogates))
        return folds

    def _build_surrogates(self, training_mask: Mask, seed: int, count: int) -> list[Surrogate]:
        task, rows, config = self._task, self._history[training_mask], SurrogateConfig(max_rows=MAX_SETTINGS)
        return [
            Surrogate(task, rows, rng, for_prediction=task.noisy, config=config)
            for rng in np.random.default_rng(seed).spawn(count)
        ]

    def _build_ensemble(
        self, outcome: str, surrogates: list[Surrogate], training_mask: Mask
    ) -> MomentMatchedEnsemble | None:
        posteriors = [
            posterior for surrogate in surrogates if (posterior := surrogate.get_posterior(outcome))
        ]
        if not posteriors:
            return None
        merged_weight = _compute_median_weight(surrogates[0].training_data)
        replicates_per_row = merged_weight / _compute_median_weight(self._history[training_mask])
        return MomentMatchedEnsemble(surrogates[0].normalized_space, posteriors, replicates_per_row)


def _compute_median_weight(rows: History) -> float:
    return float(np.median(impute_with_median(rows.weight, (len(rows),))))


def _compute_relative_noise(history: History, outcome: str) -> Array:
    """Return each row's noise variance relative to the median, from its standard error or else its weight."""
    column = history.optimization_config.outcome_names.index(outcome)
    if history.errors is not None and (history.errors[:, column] > 0).any():
        errors = impute_with_median(history.errors[:, column], (len(history),))
        return (errors / np.median(errors)) ** 2
    weights = impute_with_median(history.weight, (len(history),))
    return (weights / np.median(weights)) ** -1
