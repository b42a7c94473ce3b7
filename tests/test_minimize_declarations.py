"""`minimize` and `Optimizer` with a baseline, batches, concurrent controls and scoring keys."""

import math

import pytest

from bbo_env.errors import InputError
from bbo_env.policies import Optimizer, minimize
from bbo_env.policies.ask_tell.log.reader import read_log_problem

BOUNDS = {"a": (0, 1), "b": (0, 1)}
BASELINE = {"a": 0.5, "b": 0.25}
RELATIVE_KEYS = {"baseline": BASELINE, "constraints": ["cost <= 1.1 * baseline - 0.05"], "policy": "random"}


def evaluate(setting):
    return -setting["a"], {"cost": setting["a"]}


def test_baseline_runs_first_within_the_budget_and_resolves_constraints():
    result = minimize(evaluate, BOUNDS, 8, **RELATIVE_KEYS)
    assert result.xs[0] == BASELINE
    assert result.nfev == 8
    assert result.feasible.tolist() == [setting["a"] <= 0.5 for setting in result.xs]
    assert not result.feasible.all()


def test_baseline_in_earlier_is_not_evaluated(tmp_path):
    log_path = tmp_path / "log.csv"
    earlier = [BASELINE | {"value": -0.5, "cost": 0.2}]
    result = minimize(evaluate, BOUNDS, 8, earlier=earlier, log=log_path, **RELATIVE_KEYS)
    assert BASELINE not in result.xs
    assert result.feasible.tolist() == [setting["a"] <= 0.17 for setting in result.xs]
    assert read_log_problem(log_path).task.constraints[0].bound == pytest.approx(0.17)


@pytest.mark.parametrize("workers", [1, 3])
def test_concurrent_control_precedes_every_batch(workers):
    calls = []

    def record_call(setting, batch_index):
        calls.append((batch_index, setting == BASELINE))
        return evaluate(setting)

    minimize(record_call, BOUNDS, 8, batch_size=2, concurrent_control=True, workers=workers, **RELATIVE_KEYS)
    assert calls[0] == (0, True)
    assert [batch_index for batch_index, _ in calls] == [0, 0, 0, 0, 1, 1, 1, 2]
    assert [batch_index for batch_index, is_control in calls if is_control] == [0, 0, 1]


def test_minimize_asks_for_a_whole_batch_before_it_tells():
    with Optimizer(BOUNDS, 5, batch_size=3) as optimizer:
        batch_sizes = []
        while not optimizer.done:
            batch = optimizer.ask_batch()
            batch_sizes.append(len(batch))
            for setting in batch:
                optimizer.tell(setting, evaluate(setting))
    assert batch_sizes == [3, 2]
    assert minimize(evaluate, BOUNDS, 5, batch_size=3).xs == optimizer.result().xs


def test_log_resumes_with_controls_and_is_readable(tmp_path):
    log_path = tmp_path / "log.csv"
    keys = RELATIVE_KEYS | {"batch_size": 2, "concurrent_control": True}
    minimize(evaluate, BOUNDS, 10, log=log_path, callback=lambda result: result.nfev == 5, **keys)
    resumed = minimize(evaluate, BOUNDS, 10, log=log_path, **keys)
    assert resumed.xs == minimize(evaluate, BOUNDS, 10, **keys).xs
    problem = read_log_problem(log_path)
    assert problem.history.control.nonzero()[0].tolist() == [0, 1, 4, 7]
    assert problem.history.time.tolist() == [0, 0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert str(problem.task.constraints[0]) == "cost <= 1.1 * baseline - 0.05"


def test_constraint_on_a_factor_may_refer_to_the_baseline():
    result = minimize(evaluate, BOUNDS, 6, "random", baseline=BASELINE, constraints=["b <= 2 * baseline"])
    assert 0.25 < max(setting["b"] for setting in result.xs) <= 0.5


def test_scoring_keys_give_a_warning():
    with pytest.warns(UserWarning, match="`true_fn`, `optimum`"):
        assert minimize(evaluate, BOUNDS, 2, "random", true_fn=evaluate, optimum=-1).nfev == 2


def test_reference_point_scalarizes_goals_for_a_policy_with_one_goal():
    keys = {"goals": {"a2": "max", "b2": "min"}, "reference_point": [0, 1], "policy": "coordinate"}
    result = minimize(lambda setting: {"a2": setting["a"], "b2": setting["b"]}, BOUNDS, 20, **keys)
    assert result.fun["a2"] > 0.8 > 0.2 > result.fun["b2"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"basline": BASELINE}, "baseline"),
        ({"baseline": {"a": 2, "b": 0}}, "`baseline` is not a valid setting"),
        ({"baseline": BASELINE, "rules": ["a <= 0.4"]}, "violates a rule"),
        ({"constraints": ["cost <= baseline"]}, "declare the deployed setting as `baseline`"),
        ({"concurrent_control": True}, "needs `baseline`"),
        ({"batch_size": 0}, "`batch_size` must be"),
    ],
)
def test_invalid_key_raises_before_any_evaluation(keys, message):
    with pytest.raises(InputError, match=message):
        minimize(pytest.fail, BOUNDS, 4, **keys)


def test_failed_baseline_stops_a_run_whose_constraints_need_it():
    with pytest.raises(InputError, match="its evaluation failed"):
        minimize(lambda _: math.nan, BOUNDS, 4, **RELATIVE_KEYS)


def test_results_without_the_baseline_cannot_be_judged():
    with Optimizer(BOUNDS, 6, **RELATIVE_KEYS) as optimizer:
        baseline, setting = optimizer.ask(), optimizer.ask()
        optimizer.tell(setting, evaluate(setting))
        with pytest.raises(InputError, match="has not been told"):
            optimizer.ask()
        optimizer.tell(baseline, evaluate(baseline))
        assert optimizer.ask() != BASELINE
