"""The metrics that `answers.py` computes on one campaign."""

from dataclasses import replace

import numpy as np
from answers_campaigns import SimulatedCampaign, load_real_table
from scipy.optimize import minimize

from bbo_env.history import History
from bbo_env.policies.analysis.diagnostics import compute_accuracy, find_outliers
from bbo_env.policies.analysis.gains import estimate_regret
from bbo_env.policies.analysis.recommendation import Recommender
from bbo_env.policies.analysis.sensitivity import compute_importance
from bbo_env.policies.surrogate.calibration.predictor import Predictor
from bbo_env.policies.surrogate.kernels import compute_matern52
from bbo_env.space import Array

_TEST_POINT_COUNT = 200  # observations from which each coverage is estimated


def _compute_coverage(prediction: Array, observed: Array) -> float:
    """Return the fraction of `observed` (n,) within the intervals of `prediction` (mean, low, high)."""
    return float(np.mean((prediction[1] <= observed) & (observed <= prediction[2])))


def _predict_baseline_gp(x: Array, values: Array, points: Array) -> Array:
    """Return the posterior mean at `points` of an ARD Matérn GP with MAP hyperparameters."""
    targets = (values - values.mean()) / values.std()
    # The hyperparameters are the signal variance, the noise variance and the inverse squared length scales.
    prior_mean = np.append([0.0, -2.0], np.ones(x.shape[1]))

    def compute_kernel(log_parameters: Array, query_points: Array) -> Array:
        squared_distances = np.square(query_points[:, None] - x) @ np.exp(log_parameters[2:])
        return np.exp(log_parameters[0]) * compute_matern52(squared_distances)[0]

    def compute_noisy_covariance(log_parameters: Array) -> Array:
        return compute_kernel(log_parameters, x) + np.exp(log_parameters[1]) * np.eye(len(x))

    def compute_loss(log_parameters: Array) -> float:
        covariance = compute_noisy_covariance(log_parameters)
        return (
            targets @ np.linalg.solve(covariance, targets)
            + np.linalg.slogdet(covariance)[1]
            + np.square((log_parameters - prior_mean) / 1.5).sum()
        )

    log_parameters = minimize(compute_loss, prior_mean, method="L-BFGS-B", options={"maxiter": 15}).x
    alpha = np.linalg.solve(compute_noisy_covariance(log_parameters), targets)
    return values.mean() + values.std() * compute_kernel(log_parameters, points) @ alpha


def compute_simulation_metrics(campaign: SimulatedCampaign, history: History) -> dict[str, float]:
    """Return each method's regret and optimism, the intervals' coverage, and the diagnostics' results."""
    recommender, rng = Recommender(campaign.task, history), np.random.default_rng([campaign.seed, 2])
    values, model = history.outcomes[:, 0], recommender.model
    best = recommender.recommend_best()
    best_evaluated = recommender.recommend_best(evaluated_only=True)
    candidates = recommender.search_scores.points
    baseline_means = _predict_baseline_gp(history.x, values, candidates)
    selections = {
        "observed": (history.x[values.argmax()], values.max()),
        "plain": (candidates[baseline_means.argmax()], baseline_means.max()),
        "best": (best.point, best.prediction["predicted"]["value"]["mean"]),
        "run": (best_evaluated.point, best_evaluated.prediction["predicted"]["value"]["mean"]),
    }
    metrics = {}
    for method, (point, predicted_value) in selections.items():
        bias = predicted_value - campaign.compute_true_values(point[None])[0]
        metrics[f"regret {method}"] = campaign.compute_normalized_regret(point)
        metrics[f"optimism {method}"] = bias / campaign.mean_random_regret
    for name, test_points in {
        "anywhere": campaign.task.space.sample(rng, _TEST_POINT_COUNT),
        "at best": np.tile(best.point, (_TEST_POINT_COUNT, 1)),
    }.items():
        metrics[f"coverage {name}"] = _compute_coverage(
            model.predict(test_points)["value"], campaign.sample_observations(test_points, rng)
        )
    regret_estimate = estimate_regret(model, recommender.search_scores)["value"]
    true_regret = campaign.compute_normalized_regret(best.point) * campaign.mean_random_regret
    factor_ranking = list(compute_importance(model, recommender.feasible_set)["value"])
    return metrics | {
        "irrelevant last": factor_ranking[-1] == "irrelevant",
        "conclusive": compute_accuracy(model)["value"].is_predictable,
        "within regret bound": true_regret <= regret_estimate.high,
        "false outlier": bool(find_outliers(model)),
    }


def is_noise_predictable(campaign: SimulatedCampaign, history: History) -> bool:
    """Return the diagnostic's verdict on outcomes replaced by noise: log-normal for half of the seeds."""
    noise = np.random.default_rng([campaign.seed, 3]).normal(size=history.outcomes.shape)
    noise_history = replace(history, outcomes=np.exp(noise) if campaign.seed % 4 > 1 else noise)
    return compute_accuracy(Predictor(campaign.task, noise_history))["value"].is_predictable


def compute_table_coverage(name: str, row_count: int, seed: int) -> dict[str, float]:
    """Return each outcome's coverage of held-out rows of table `name`, given `row_count` random rows."""
    task, table = load_real_table(name)
    order = np.random.default_rng([seed, row_count]).permutation(len(table))
    held_out = table[order[row_count : row_count + _TEST_POINT_COUNT]]
    predictions = Predictor(task, table[order[:row_count]]).predict(held_out.x)
    return {
        outcome: _compute_coverage(prediction, held_out.get_outcome(outcome))
        for outcome, prediction in predictions.items()
    }
