"""Construction of a `Recommender` for a problem and its results."""

from dataclasses import replace

from bbo_env.compiled_problem import OptimizationProblem, has_observed_noise
from bbo_env.history import History
lazy from bbo_env.policies.analysis.recommendation import Recommender


def build_recommender(problem: OptimizationProblem, results: History | None = None) -> Recommender:
    """Return a recommender for the warm-start rows of `problem`, followed by `results`."""
    history = problem.history + results if results else problem.history
    task = replace(problem.task, noisy=problem.task.noisy or has_observed_noise(history))
    excluded_points = history.x[~problem.find_eligible_rows(history)]
    return Recommender(task, history, problem.rules, problem.candidate_points, excluded_points)
