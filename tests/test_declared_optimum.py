"""A feasible value below the declared optimum is an error, and never a negative regret."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scripted import run_cli

from bbo_env.env import OptimumError


def evaluate_once(value, optimum, cost=0.0, **arguments):
    arguments |= {"bounds": [(0, 1)], "constraints": ["cost <= 1"], "optimum": optimum}
    env = gym.make("bbo/Function-v0", fn=lambda x: (value, {"cost": cost}), **arguments)
    env.reset()
    return env.step(np.zeros(1))[0]["y"][0]


@pytest.mark.parametrize(("value", "optimum"), [(-1e-6, 0), (0.99, 1), (-100.1, -100), (1e6 - 1, 1e6)])
def test_value_below_optimum_raises_only_if_feasible(value, optimum):
    with pytest.raises(OptimumError, match="below the declared optimum"):
        evaluate_once(value, optimum)
    assert evaluate_once(value, optimum, cost=2) == evaluate_once(value, None) == value


@pytest.mark.parametrize(("value", "optimum"), [(-4e-16, 0), (-1.0316285, -1.0316), (-313.3293, -313.328)])
def test_rounded_optimum_is_tolerated(value, optimum):
    assert evaluate_once(value, optimum) == value


def test_worst_value_below_optimum_raises():
    with pytest.raises(OptimumError, match="worst"):
        evaluate_once(3, 2, worst=1)


def test_bench_rejects_noisy_family_with_declared_optimum(working_directory):
    Path("noisy.py").write_text(
        "import numpy as np\n"
        "def make(seed):\n"
        "    rng = np.random.default_rng(seed)\n"
        "    return lambda x: x[0] ** 2 + rng.normal(), [(-1, 1)], 0.0\n"
    )
    result = run_cli("bench", "-prandom", "-pcentre", "-fnoisy.py:make", "-n2", exit_code=2)
    assert "noisy.py:make, instance 0" in result.stderr and "omit it" in result.stderr
    assert not result.stdout
