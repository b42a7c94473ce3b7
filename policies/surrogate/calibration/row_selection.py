"""Selection of the predictor's training rows from a large table."""

from dataclasses import replace

import numpy as np

from bbo_env.history import History
from bbo_env.policies.surrogate.calibration.cross_validation import (
    MAX_HELD_OUT_ROWS,
    MAX_SETTINGS,
    CrossValidation,
)
from bbo_env.space import Mask
from bbo_env.task import Task


def select_training_rows(task: Task, history: History) -> Mask:
    """Return a mask of the rows of at most `MAX_SETTINGS` distinct settings.

    Half of the settings are random, a twentieth have the best observations, and the others have the best
    predictions under a model of the random half. Selecting mainly by observed value, as the optimiser does,
    would bias the training data towards favourable noise.
    """
    settings, setting_indices = np.unique(history.x, axis=0, return_inverse=True)
    if len(settings) <= MAX_SETTINGS:
        return np.ones(len(history), bool)
    random_keys = np.random.default_rng(0).random(len(history))
    shuffled_rows = np.lexsort([random_keys, history.pending])[:MAX_HELD_OUT_ROWS]
    random_settings = setting_indices[shuffled_rows[: MAX_SETTINGS // 2]]

    screening_fit = CrossValidation(task, history, np.isin(setting_indices, random_settings))
    candidates = history[shuffled_rows]
    predictions = np.nan_to_num(candidates.outcomes)
    for column, outcome in enumerate(history.optimization_config.outcome_names):
        if ensemble := screening_fit.build_full_ensemble(outcome):
            predictions[:, column] = ensemble.predict(candidates.x).compute_observation_quantiles(0)
    best_predicted = setting_indices[shuffled_rows[replace(candidates, outcomes=predictions).argsort_rows()]]
    best_observed = setting_indices[history.argsort_rows()[: MAX_SETTINGS // 20]]
    selected_settings = list(dict.fromkeys([*random_settings, *best_observed, *best_predicted]))[
        :MAX_SETTINGS
    ]
    return np.isin(setting_indices, selected_settings)
