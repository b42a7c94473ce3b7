"""Plug in an optimiser of your own: check it, then compare it on paired problems.

python examples/own_optimiser.py
bbo bench -p examples/own_optimiser.py:ShrinkingSearch -p random -f quadratic --out runs/own
"""

import numpy as np

from bbo_env.policies import Policy, check_policy, make_policy, run_episode
from bbo_env.problems import make_problem
from bbo_env.space import Array
from bbo_env.splits import instance_numbers
from bbo_env.task import Observation


class ShrinkingSearch(Policy):
    """Gaussian steps from the incumbent, whose size decreases linearly with the evaluation count."""

    stateless = True

    def act(self, observation: Observation) -> Array:
        task, history, rng = self.task, self.task.history(observation), self.step_rng(observation)
        if history.best is None:  # nothing feasible is known yet
            return task.space.sample(rng) if len(history) else (task.lower + task.upper) / 2
        radius = 0.15 * (1 - 0.7 * observation["count"] / task.budget)
        return task.space.snap(rng.normal(history.x[history.best], radius * (task.upper - task.lower)))


def main() -> None:
    check_policy(ShrinkingSearch)
    problem = make_problem("quadratic", dim=8, budget=20)
    for name, policy in {"yours": ShrinkingSearch(), "random": make_policy("random")}.items():
        episodes = [run_episode(problem, policy, instance) for instance in instance_numbers("bench", 0, 50)]
        print(f"{name:8} mean regret {np.mean([episode.regret for episode in episodes]):.1f}")


if __name__ == "__main__":
    main()
