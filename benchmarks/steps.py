"""The cost of an environment step, resets included, relative to CartPole and `SyncVectorEnv`.

Run `python benchmarks/steps.py`. Each ratio is the median over rounds that alternate the two environments,
in CPU time.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym

import bbo_env  # noqa: F401

ROUND_COUNT = 9
ENV_COUNT = 1024
STEPS_PER_CYCLE = 21  # a vector episode's 20 steps, and the step that resets

# Runs a round, and returns its CPU seconds per step.
Timer = Callable[[], float]


def make_single_env_timer(env_id: str, step_count: int = 20_000) -> Timer:
    env = gym.make(env_id)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(step_count)]
    env.reset(seed=0)

    def time_round() -> float:
        start = time.process_time()
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return (time.process_time() - start) / step_count

    return time_round


def make_vector_env_timer(env_id: str, mode: str, cycle_count: int, **arguments: Any) -> Timer:
    envs = gym.make_vec(env_id, ENV_COUNT, vectorization_mode=mode, **arguments)
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(STEPS_PER_CYCLE)] * cycle_count
    envs.reset(seed=0)

    def time_round() -> float:
        start = time.process_time()
        for action in actions:
            envs.step(action)
        return (time.process_time() - start) / (len(actions) * ENV_COUNT)

    return time_round


def print_time_ratio(label: str, numerator_timer: Timer, denominator_timer: Timer) -> None:
    times = [(numerator_timer(), denominator_timer()) for _ in range(ROUND_COUNT)]
    ratio = statistics.median(numerator / denominator for numerator, denominator in times)
    microseconds = " and ".join(
        f"{1e6 * statistics.median(column):.2f}" for column in zip(*times, strict=True)
    )
    print(f"{label}: {ratio:.2f} ({microseconds} microseconds a step)", flush=True)


def main() -> None:
    timers = map(make_single_env_timer, ["bbo/Quadratic-v0", "CartPole-v1"])
    print_time_ratio("Quadratic step / CartPole step", *timers)
    for env_id, arguments in {"bbo/Quadratic-v0": {}, "bbo/BBOB-v0": {"function": 12}}.items():
        sync_timer = make_vector_env_timer(env_id, "sync", 1, **arguments)
        native_timer = make_vector_env_timer(env_id, "vector_entry_point", 3, **arguments)
        print_time_ratio(f"SyncVectorEnv step / native step, {ENV_COUNT} {env_id}", sync_timer, native_timer)


if __name__ == "__main__":
    main()
