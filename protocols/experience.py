"""Round 0 of a specialist: collecting experience on the practice instances, without a model."""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from bbo_env.history import History
from bbo_env.policies.episode import Trajectory
from bbo_env.policies.specialist.experience import Experience
from bbo_env.protocols.runtime.jobs import FixedPointsPolicy
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.scores import InstanceBatch
from bbo_env.splits import instance_numbers
from bbo_env.task import Task


def collect_experience(run: Run) -> Experience:
    """Run `default` on each practice instance, then evaluate each instance's best point on the others.

    The experience holds observed values only, and `Study.experience_evaluation_count` bounds their number.
    """
    study = run.study
    problem = run.make_problem(study.practice.problems[0], "practice")
    task = problem.make_env().task
    instances = instance_numbers("practice", study.seed, study.practice.instances)
    default_episodes = InstanceBatch(run, [problem], instances).run_policy("default")[problem.name]
    best_points = [
        episode.xs[_to_history(task, episode).argsort_rows()[0]]
        for episode in default_episodes[: study.shared_setting_count]
    ]

    episodes = list(zip(instances, default_episodes, strict=True))
    submissions = []
    for instance, episode in episodes:
        unevaluated = [x for x in dict.fromkeys(map(tuple, best_points)) if list(x) not in episode.xs]
        # Replicates fill the last batch.
        unevaluated += list(islice(cycle(unevaluated), -len(unevaluated) % task.batch_size))
        for start in range(0, len(unevaluated), task.budget):
            policy = FixedPointsPolicy(unevaluated[start : start + task.budget])
            submissions.append((instance, run.submit_episode(problem, instance, policy)))
    for instance, get_episode in run.track_progress(submissions, "experience", len(submissions)):
        episodes.append((instance, get_episode()))

    histories: dict[str, list[History]] = {}
    for instance, episode in episodes:
        task_name = problem.get_task_name(instance) or f"instance {instance}"
        histories.setdefault(task_name, []).append(_to_history(task, episode))
    return Experience.from_histories(
        task, ((task_name, sum(parts[1:], parts[0])) for task_name, parts in histories.items())
    )


def _to_history(task: Task, episode: Trajectory) -> History:
    """Return the observed results of `episode`, whose constraint bounds may depend on its baseline."""
    if episode.constraint_bounds:
        pairs = zip(task.constraints, episode.constraint_bounds, strict=True)
        constraints = tuple(replace(item, threshold=bound, baseline_multiplier=0.0) for item, bound in pairs)
        task = replace(task, constraints=constraints)
    slack = np.array(episode.slacks).reshape(len(episode.ys), len(task.constraints))
    scores = np.array(episode.ys, dtype=float)
    return History.from_scores(task.optimization_config, np.array(episode.xs), scores, slack)
