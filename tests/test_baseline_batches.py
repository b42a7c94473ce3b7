"""The baselines on batched problems with constraints, rules, a baseline and several goals."""

from dataclasses import replace

import numpy as np
import optuna
import pytest
from optuna.trial import TrialState

from bbo_env.errors import InputError
from bbo_env.function import FunctionEnv
from bbo_env.observations import ObservationBuffer
from bbo_env.policies import make_policy, run_episode
from bbo_env.policies.adapters import OptunaPolicy
from bbo_env.policies.baselines.cma_es import CmaEsPolicy
from bbo_env.space import Space
from bbo_env.task import Task

FACTORS = {
    "a": (0, 1),
    "b": {"low": 0.1, "high": 1, "step": 0.1},
    "rate": {"low": 0.01, "high": 1, "log": True},
    "kind": {"values": [None, "other"]},
    "pinned": (2, 2),
}
BASELINE = {"a": 0.2, "b": 0.2, "rate": 0.1, "kind": None, "pinned": 2}


def evaluate_setting(setting):
    loss = (setting["a"] - 0.7) ** 2 + (setting["b"] - 0.4) ** 2 + (setting["kind"] is None)
    return loss, {"cost": setting["a"] + setting["rate"]}


def make_batched_env(budget):
    return FunctionEnv(
        fn=evaluate_setting,
        bounds=FACTORS,
        constraints="cost <= 4 * baseline",
        rules="a + b <= 1.2",
        baseline=BASELINE,
        budget=budget,
        batch_size=4,
    )


def make_recording_policy(recorded_studies):
    """Return an Optuna policy that appends the study's directions and other trials at each proposal."""

    class RunningTrialRecorder(optuna.samplers.RandomSampler):
        def before_trial(self, study, trial):
            recorded_studies.append((study.directions, study.trials[:-1]))

    return OptunaPolicy(RunningTrialRecorder)


def test_optuna_sees_a_batch_as_running_trials_and_only_measured_results():
    recorded_studies = []
    trajectory = run_episode(make_batched_env(8), make_recording_policy(recorded_studies), 0)
    running_counts = [sum(t.state == TrialState.RUNNING for t in trials) for _, trials in recorded_studies]
    assert running_counts == [0, 1, 2, 3] * 2
    completed = [trial for trial in recorded_studies[-1][1] if trial.state == TrialState.COMPLETE]
    assert [t.value for t in completed] == pytest.approx([evaluate_setting(BASELINE)[0], *trajectory.ys[:4]])
    assert [[-t.constraints["0"]] for t in completed[1:]] == pytest.approx(np.array(trajectory.slacks[:4]))


def test_optuna_gets_one_objective_for_each_goal():
    env = FunctionEnv(
        fn=lambda x: {"gain": x[0], "cost": x[0] ** 2 + x[1]},
        bounds=[(0, 1)] * 2,
        goals={"gain": "max", "cost": "min"},
        reference_point=[0, 2],
        budget=4,
    )
    recorded_studies = []
    trajectory = run_episode(env, make_recording_policy(recorded_studies), 0)
    directions, trials = recorded_studies[-1]
    assert len(directions) == 2
    assert not trajectory.scalarized
    assert [trial.values for trial in trials] == trajectory.goal_values[:3]


@pytest.mark.parametrize("spec", ["cma", "ngopt", "optuna-tpe"])
def test_batches_are_distinct_and_reproducible(spec):
    if spec == "ngopt":
        pytest.importorskip("nevergrad")
    env, policy = make_batched_env(16), make_policy(spec)
    trajectory = run_episode(env, policy, 0)
    assert trajectory.error is None
    assert len(np.unique(trajectory.xs, axis=0)) == 16
    assert run_episode(env, policy, 0).xs == trajectory.xs


def test_cma_es_converges_in_batches_and_its_cache_changes_no_point():
    task = Task(Space([(0, 1)] * 3), 160, batch_size=4)
    buffer, policy = ObservationBuffer(task), CmaEsPolicy()
    for _ in range(40):
        batch = np.empty((0, 3))
        for _ in range(4):
            points = []
            for instance in (policy, CmaEsPolicy()):
                instance.reset(replace(task, pending=batch), 0)
                points.append(instance.act(buffer.get_observation()))
            assert np.array_equal(*points)
            batch = np.vstack([batch, points[0]])
        for point in batch:
            buffer.add_evaluation(point, np.square(point - 0.8).sum(), [])
    assert np.square(batch - 0.8).sum(axis=1).mean() < 0.05  # 0.27 at the start


@pytest.mark.parametrize(
    "spec", ["optuna-tpe[n_startup_trials=-1]", "optuna-tpe[unknown=1]", "cma[popsize=1]", "cobyla[radius=2]"]
)
def test_invalid_option_raises_at_construction(spec):
    with pytest.raises(InputError, match=spec.partition("[")[2].partition("=")[0]):
        make_policy(spec)


def test_ax_is_given_only_the_linear_inequalities():
    pytest.importorskip("ax")
    from bbo_env.policies.baselines.ax_space import AxSearchSpace

    rules = ["a + 2 * b >= pinned / 4", "a * b <= 0.5", "a + rate <= 1", "a <= 0.2 or b <= 0.2"]
    search_space = AxSearchSpace(Space(FACTORS), rules)
    assert search_space.parameter_constraints == ["-1.0 * x0 + -0.2 * x1 <= -0.3"]


def test_ax_fills_batches_with_sobol_points_and_then_with_its_model():
    pytest.importorskip("ax")
    env = FunctionEnv(
        fn=lambda s: ((s["a"] - 0.8) ** 2, {"cost": s["a"] + s["b"]}),
        bounds={"a": (0, 1), "b": FACTORS["b"]},
        constraints="cost <= 4 * baseline",
        baseline={"a": 0.2, "b": 0.2},
        budget=6,
        batch_size=2,
    )
    trajectory = run_episode(env, make_policy("ax"), 0)
    assert trajectory.error is None
    assert len(np.unique(trajectory.xs, axis=0)) == 6
    assert trajectory.best < 0.1
