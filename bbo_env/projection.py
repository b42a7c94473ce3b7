"""Projection of an environment's proposals onto the settings that rules and candidates allow."""

from collections.abc import Callable

import numpy as np

from bbo_env.compiled_problem import OptimizationProblem
from bbo_env.errors import InputError
from bbo_env.space import Array
from bbo_env.space.constraints.feasible_settings import correct_setting, round_to_feasible_setting
lazy from bbo_env.space.nearest_neighbors import NearestCandidateIndex


def make_projection(problem: OptimizationProblem) -> Callable[[Array], Array] | None:
    """Return one episode's map from a snapped proposal (dim,) to an allowed point; None without restrictions.

    Candidates are used without replacement, unless the task is noisy.
    """
    task, rules, candidates = problem.task, problem.rules, problem.candidate_points
    space = task.space
    if candidates is not None:
        if len(candidates) < task.budget and not task.noisy:
            raise InputError(
                f"`candidates` has {len(candidates)} allowed settings, too few for budget={task.budget}."
            )
        index, is_available = NearestCandidateIndex(space, candidates), np.ones(len(candidates), bool)
        select_index = index.find_nearest if task.noisy else index.take_nearest
        return lambda proposal: candidates[select_index(proposal, is_available)]

    def project_onto_rules(proposal: Array) -> Array:
        if rules.is_feasible(proposal[None])[0]:
            return proposal
        return space.encode(correct_setting(rules, round_to_feasible_setting(space, rules, proposal)))

    return project_onto_rules if rules.regions else None
