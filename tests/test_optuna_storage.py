"""Several `PolicySampler`s on one storage, and constraints that are not finite."""

import math
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import optuna
import pytest
import scipy.optimize
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import create_trial

from bbo_env.function import FunctionEnv
from bbo_env.policies import run_episode
from bbo_env.policies.adapters import OptunaPolicy, PolicySampler, scipy_method, to_optuna
from bbo_env.policies.adapters.optuna_proposals import read_proposal, write_proposal
from bbo_env.policies.adapters.optuna_space import OptunaSearchSpace

SPACE = {"a": FloatDistribution(-1, 1), "b": FloatDistribution(0, 4)}


def create_studies(storage, study_count, policy="default"):
    """Return handles of one study with six results, each with a sampler of its own and the same seed."""
    study = optuna.create_study(storage=storage, study_name="shared")
    for a, b in np.random.default_rng(0).uniform([-1, 0], [1, 4], (6, 2)).tolist():
        study.add_trial(create_trial(params={"a": a, "b": b}, distributions=SPACE, value=a**2 + (b - 1) ** 2))
    return [
        optuna.load_study(study_name="shared", storage=storage, sampler=PolicySampler(policy))
        for _ in range(study_count)
    ]


@pytest.mark.parametrize("policy", ["default", "random", "cma"])
def test_samplers_treat_partly_suggested_trials_as_pending(policy, tmp_path):
    trials = [study.ask() for study in create_studies(f"sqlite:///{tmp_path}/study.db", 3, policy)]
    a_values = [trial.suggest_float("a", -1, 1) for trial in trials]
    b_values = [trial.suggest_float("b", 0, 4) for trial in trials]
    assert len(set(zip(a_values, b_values, strict=True))) == 3


def test_samplers_that_propose_simultaneously_get_distinct_points(monkeypatch):
    barrier, synchronized_trials = Barrier(3), set()

    def write_proposal_at_barrier(study, trial, *arguments):
        is_first = trial.number not in synchronized_trials
        synchronized_trials.add(trial.number)
        if is_first:
            barrier.wait(60)
        write_proposal(study, trial, *arguments)
        if is_first:
            barrier.wait(60)

    monkeypatch.setattr(to_optuna, "write_proposal", write_proposal_at_barrier)
    studies = create_studies(optuna.storages.InMemoryStorage(), 3)
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda study: tuple(study.ask(SPACE).params.values()), studies))) == 3


def test_a_long_proposal_is_chunked_and_can_be_replaced():
    distributions = {f"parameter {index}": FloatDistribution(0, 1) for index in range(200)}
    distributions["choice"] = CategoricalDistribution([None, "text"])
    study = optuna.create_study()
    study.ask()
    for params in (dict.fromkeys(distributions, 1 / 3) | {"choice": None}, {"choice": "text"}):
        write_proposal(study, study.trials[0], params, distributions)
        assert read_proposal(study.trials[0], distributions) == params
    assert max(map(len, study.trials[0].system_attrs.values())) < 2046
    assert read_proposal(study.trials[0], {"choice": CategoricalDistribution([None])}) == {}


@pytest.mark.parametrize(
    ("values", "expected_feasible"),
    [
        ([-math.inf, -math.inf], [True, True]),
        ([-math.inf, math.inf, 0.0], [True, False, True]),
        ([-math.inf, math.inf, -3.0, 0.5], [True, False, True, False]),
    ],
)
def test_infinite_constraint_sign_determines_feasibility(values, expected_feasible):
    sampler = PolicySampler("random")
    study = optuna.create_study(sampler=sampler)
    for value in values:
        trial = study.ask(SPACE)
        trial.set_constraint("load", value)
        study.tell(trial, 1.0)
    history = sampler._read_history(study, study.ask(), OptunaSearchSpace(SPACE))
    assert history.feasible.tolist() == expected_feasible
    assert not history.failed.any()


def test_a_nan_constraint_is_a_failed_evaluation():
    sampler = PolicySampler("random")
    study = optuna.create_study(sampler=sampler)
    trial = study.ask(SPACE)
    # `set_constraint` rejects NaN, but a stored study may hold one.
    study._storage.set_trial_system_attr(trial._trial_id, "constraints", [math.nan])
    study.tell(trial, 1.0)
    assert sampler._read_history(study, study.ask(), OptunaSearchSpace(SPACE)).failed.tolist() == [True]


@pytest.mark.parametrize("value", [-math.inf, math.inf, math.nan])
def test_optuna_policy_completes_with_a_non_finite_constraint(value):
    def evaluate_point(x):
        return x[0], {"load": value if x[0] < 0 else x[0]}

    env = FunctionEnv(evaluate_point, [(-1, 1)], budget=8, constraints=["load <= 0.5"])
    episode = run_episode(env, OptunaPolicy(optuna.samplers.TPESampler, n_startup_trials=3), 0)
    assert (len(episode.xs), episode.error) == (8, None)
    assert min(episode.xs) < [0]


def test_scipy_method_uses_the_sign_of_an_infinite_constraint():
    constraint = scipy.optimize.NonlinearConstraint(
        lambda x: -math.inf if x[0] > 0.4 else math.inf, -math.inf, 0
    )
    result = scipy.optimize.minimize(
        sum, [0.1], bounds=[(0, 1)], constraints=constraint, method=scipy_method("random")
    )
    assert result.success
    assert result.x[0] == min(x[0] for x in result.xs if x[0] > 0.4)
