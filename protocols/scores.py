"""Running and scoring programs on practice or gate instances. Scores are noise-free, and lower is better."""

from collections.abc import Sequence
from itertools import product
from statistics import fmean

from bbo_env.policies.base import PolicyError
from bbo_env.policies.episode import Trajectory
from bbo_env.protocols.runtime.jobs import GeneratedCode, ProblemHandle
from bbo_env.protocols.runtime.run import Run
from bbo_env.protocols.runtime.schedule import prefetch_items
from bbo_env.protocols.store.records import ProgramPerformance

# One policy's episodes by problem name, in the order of the instances.
EpisodesByProblem = dict[str, list[Trajectory]]

_PREFETCH_COUNT = 32


class InstanceBatch:
    """The same instances of each problem for every policy, so that their scores are paired."""

    def __init__(self, run: Run, problems: Sequence[ProblemHandle], instances: range) -> None:
        self._run = run
        self._problems = problems
        self._instances = instances

    def run_policy(self, policy: str | GeneratedCode) -> EpisodesByProblem:
        """Run `policy` on every instance. Raises `PolicyError` at the first episode that has an error."""
        episodes: EpisodesByProblem = {problem.name: [] for problem in self._problems}
        jobs = list(product(self._problems, self._instances))
        submissions = (
            (problem.name, self._run.submit_episode(problem, instance, policy)) for problem, instance in jobs
        )
        prefetched = prefetch_items(submissions, _PREFETCH_COUNT)
        for name, get_episode in self._run.track_progress(prefetched, "episodes", len(jobs)):
            episode = get_episode()
            if episode.error:
                raise PolicyError(f"after {len(episode.ys)} evaluations: {episode.error}")
            self._run.record_outputs()
            episodes[name].append(episode)
        return episodes

    def score_policies(self, *policy_episodes: EpisodesByProblem) -> list[ProgramPerformance]:
        """Score each policy's episodes by their mean loss.

        With several problems, each problem's mean loss is first divided by that of random search.

        Args:
            policy_episodes: One result of `run_policy` for each policy.
        """
        is_mix = len(self._problems) > 1
        all_episodes = [*policy_episodes, self.run_policy("random")] if is_mix else list(policy_episodes)
        all_losses = [_compute_losses(episodes, all_episodes) for episodes in all_episodes]
        scales = {name: (fmean(losses) or 1.0) if is_mix else 1.0 for name, losses in all_losses[-1].items()}
        return [
            ProgramPerformance(
                score=fmean(fmean(losses[name]) / scale for name, scale in scales.items()),
                losses=losses,
                samples={name: trajectories[0] for name, trajectories in episodes.items()},
                broken=[
                    _compute_violation_rate(episode)
                    for trajectories in episodes.values()
                    for episode in trajectories
                    if episode.slacks
                ],
            )
            for episodes, losses in zip(policy_episodes, all_losses, strict=False)
        ]


def _compute_violation_rate(episode: Trajectory) -> float:
    """Return the fraction of evaluations whose noise-free outcomes violate a constraint."""
    return fmean(min(slack) < 0 for slack in episode.scored_slacks)


def _compute_losses(
    episodes: EpisodesByProblem, all_episodes: Sequence[EpisodesByProblem]
) -> dict[str, list[float]]:
    return {
        name: [
            _compute_loss(episode, [other[name][index] for other in all_episodes])
            for index, episode in enumerate(trajectories)
        ]
        for name, trajectories in episodes.items()
    }


def _compute_loss(episode: Trajectory, paired_episodes: Sequence[Trajectory]) -> float:
    """Return the normalised regret, or the best value if the optimum is unknown.

    An episode without a feasible point is assigned the worst value in `paired_episodes`, which are all
    policies' episodes on the same instance.
    """
    best = episode.best
    if best is None:
        best = max((y for other in paired_episodes for y in other.scored_ys if y is not None), default=0.0)
        best = max(best, episode.optimum or best)
    return best if episode.optimum is None else (best - episode.optimum) / episode.scale
