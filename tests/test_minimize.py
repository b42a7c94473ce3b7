"""`minimize`, ask and tell, the log, and users' families."""

import csv
import math
import subprocess
import sys

import numpy as np
import pytest

from bbo_env.errors import InputError
from bbo_env.family import FamilyEnv
from bbo_env.policies import Optimizer, Policy, make_policy, minimize, run_episode
from bbo_env.policies.base import Finished
from bbo_env.problems import make_problem

BOUNDS = [(-1, 2), (0, 3)]
MIXED_FACTORS = {
    "rate": {"low": 1e-4, "high": 1, "log": True},
    "layers": {"low": 1, "high": 8, "step": 1},
    "drop": {"low": 0, "high": 0.5, "step": 0.1},
    "kind": {"values": ["=1+1", "a, b", 3, True]},
}


def evaluate_sphere(x):
    return float(((x - 0.7) ** 2).sum())


def evaluate_mixed(setting):
    value = (
        math.log(setting["rate"] / 0.01) ** 2 + setting["drop"] + (setting["kind"] == 3) - setting["layers"]
    )
    return value, {"size": setting["layers"] / 3}


def read_log_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


class CountingPolicy(Policy):
    """A stateful random policy that proposes batches of three and counts its calls."""

    def reset(self, task, seed):
        super().reset(task, seed)
        self.rng, self.call_count = np.random.default_rng(seed), 0

    def act(self, observation):
        self.call_count += 1
        return self.task.space.sample(self.rng, 3)


def test_import_does_not_load_heavy_dependencies():
    heavy_modules = "{'pandas', 'pyarrow', 'scipy.optimize'} & set(sys.modules)"
    code = f"import sys; from bbo_env.policies import minimize; print({heavy_modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_default_policy_minimizes_sphere():
    result = minimize(evaluate_sphere, BOUNDS)
    assert result.success and result.nfev == 20 and result.fun == evaluate_sphere(result.x) < 0.05


def test_named_factors_keep_their_types_and_result_is_feasible():
    result = minimize(evaluate_mixed, MIXED_FACTORS, 30, "random", constraints=["size <= 1"])
    assert all(type(x["layers"]) is int and x["drop"] in (0, 0.1, 0.2, 0.3, 0.4, 0.5) for x in result.xs)
    assert result.fun == min(evaluate_mixed(x)[0] for x in result.xs if x["layers"] <= 3) > result.ys.min()


def test_result_is_unsuccessful_without_feasible_point():
    result = minimize(evaluate_mixed, MIXED_FACTORS, 3, "random", constraints=["size <= 0"])
    assert (result.success, result.x) == (False, None) and "No feasible" in result.message


def test_catch_handles_only_listed_exceptions(tmp_path):
    def evaluate_or_fail(x):
        if x[0] > 0.5:
            raise MemoryError('out of "memory",\nsorry')
        return -math.inf if x[0] < -0.5 else evaluate_sphere(x)

    result = minimize(evaluate_or_fail, BOUNDS, 20, "random", log=tmp_path / "runs.csv", catch=MemoryError)
    assert np.isnan(result.ys).tolist() == [abs(x[0]) > 0.5 for x in result.xs] and math.isfinite(result.fun)
    statuses = {row["status"] for row in read_log_rows(tmp_path / "runs.csv")}
    assert statuses == {"ok", "failed", "failed: MemoryError"}
    with pytest.raises(MemoryError):
        minimize(evaluate_or_fail, BOUNDS, 20, "random", catch=(KeyError,))


def test_policy_error_keeps_completed_evaluations():
    class NanPolicy(CountingPolicy):
        def act(self, observation):
            return super().act(observation) if self.call_count == 0 else [math.nan, 0]

    with pytest.warns(RuntimeWarning, match="must be finite"):
        result = minimize(evaluate_sphere, BOUNDS, policy=NanPolicy())
    assert (result.nfev, result.success, result.fun) == (3, False, result.ys.min())


@pytest.mark.parametrize("policy", ["random", "coordinate", "cobyla", CountingPolicy()])
def test_resumed_run_equals_uninterrupted_run(tmp_path, policy):
    calls = []

    def evaluate_with_interrupt(setting):
        if len(calls) == 4 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        calls.append(setting)
        return evaluate_mixed(setting)

    options = {"budget": 9, "policy": policy, "constraints": ["size <= 2"]}
    with pytest.raises(KeyboardInterrupt):
        minimize(evaluate_with_interrupt, MIXED_FACTORS, log=tmp_path / "resumed.csv", **options)
    for _ in range(2):
        minimize(evaluate_with_interrupt, MIXED_FACTORS, log=tmp_path / "resumed.csv", **options)
    minimize(evaluate_mixed, MIXED_FACTORS, log=tmp_path / "uninterrupted.csv", **options)
    assert len(calls) == 9
    assert read_log_rows(tmp_path / "resumed.csv") == read_log_rows(tmp_path / "uninterrupted.csv")


def test_stateless_policy_is_not_replayed(tmp_path):
    policy = CountingPolicy()
    policy.stateless = True
    minimize(evaluate_sphere, BOUNDS, 10, "random", log=tmp_path / "runs.csv")
    assert minimize(evaluate_sphere, BOUNDS, 11, policy, log=tmp_path / "runs.csv").nfev == 11
    assert policy.call_count == 1


BLOCKING_SCRIPT = """
import sys, time
from bbo_env.policies import minimize
calls = []
def evaluate_and_block(x):
    calls.append(x)
    if len(calls) == 6:
        print("midway", flush=True)
        time.sleep(60)
    return float(((x - 0.7) ** 2).sum())
minimize(evaluate_and_block, [(-1, 2), (0, 3)], 12, "cma", log=sys.argv[1])
"""


def test_killed_run_resumes_without_repeating_evaluation(tmp_path):
    log, calls = tmp_path / "runs.csv", []
    with subprocess.Popen([sys.executable, "-c", BLOCKING_SCRIPT, log], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().strip() == b"midway"
            with pytest.raises(InputError, match="Another run"):
                minimize(evaluate_sphere, BOUNDS, log=log)
        finally:
            process.kill()
    result = minimize(lambda x: calls.append(x) or evaluate_sphere(x), BOUNDS, 12, "cma", log=log)
    uninterrupted = minimize(evaluate_sphere, BOUNDS, 12, "cma")
    assert np.array_equal(result.xs, uninterrupted.xs) and np.array_equal(calls, uninterrupted.xs[5:])


@pytest.mark.filterwarnings("ignore:.*truncated last line")
def test_log_truncated_at_any_byte_resumes(tmp_path):
    log, uninterrupted = (
        tmp_path / "runs.csv",
        minimize(evaluate_sphere, BOUNDS, 2, "random", log=tmp_path / "uninterrupted.csv"),
    )
    content = (tmp_path / "uninterrupted.csv").read_bytes()
    for length in range(len(content)):
        log.write_bytes(content[:length])
        assert (
            minimize(evaluate_sphere, BOUNDS, 2, "random", log=log).ys.tolist() == uninterrupted.ys.tolist()
        )
        assert [float(row["value"]) for row in read_log_rows(log)] == uninterrupted.ys.tolist()


def test_unrelated_file_is_rejected_as_log_and_unchanged(tmp_path):
    (tmp_path / "unrelated.csv").write_text("name,phone\nreception")
    with pytest.raises(InputError, match="Unknown column"):
        minimize(evaluate_sphere, BOUNDS, log=tmp_path / "unrelated.csv")
    assert (tmp_path / "unrelated.csv").read_text() == "name,phone\nreception"


def test_logged_rows_outside_new_bounds_become_warm_start_data(tmp_path):
    minimize(evaluate_sphere, [(5, 6)], 4, "random", log=tmp_path / "runs.csv")
    with pytest.warns(UserWarning, match="4 of 4 rows outside"):
        result = minimize(evaluate_sphere, [(0, 1)], 3, policy := CountingPolicy(), log=tmp_path / "runs.csv")
    assert (result.nfev, len(policy.task.earlier), len(read_log_rows(tmp_path / "runs.csv"))) == (3, 4, 7)


@pytest.mark.parametrize("policy", ["centre", "default", "coordinate", "cobyla"])
def test_optimizer_supports_several_pending_settings(policy):
    with Optimizer(BOUNDS, 6, policy) as optimizer:
        for _ in range(2):
            for x in reversed([optimizer.ask() for _ in range(3)]):
                optimizer.tell(x, evaluate_sphere(x))
        with pytest.raises(Finished):
            optimizer.ask()
    assert optimizer.done and len(np.unique(optimizer.result().xs, axis=0)) == 6


def test_rounded_setting_resolves_pending_point():
    optimizer = Optimizer(BOUNDS, 4, "random")
    while not optimizer.done:
        x = optimizer.ask().round(1)
        optimizer.tell(x, evaluate_sphere(x))
    assert optimizer.result().nfev == 4


def test_result_holds_settings_exactly_as_evaluated(tmp_path):
    calls = []
    for _ in range(2):
        result = minimize(
            lambda x: calls.append(x) or 0, MIXED_FACTORS, 30, "random", log=tmp_path / "runs.csv"
        )
        assert result.xs == calls


def test_policy_class_is_rejected():
    with pytest.raises(InputError, match="an object with"):
        minimize(evaluate_sphere, BOUNDS, policy=CountingPolicy)


def test_invalid_tell_records_nothing():
    optimizer = Optimizer({"a": (0, 1)}, policy="random", constraints=["c >= 0"])
    for setting, result, message in [
        ({"a": 2}, (1, {"c": 1}), "outside its bounds"),
        ({"b": 0}, (1, {"c": 1}), "needs the factors"),
        ({"a": 0}, 1, "must return"),
    ]:
        with pytest.raises(InputError, match=message):
            optimizer.tell(setting, result)
    assert optimizer.result().nfev == 0


def test_family_reports_regret_only_with_optimum(tmp_path):
    (tmp_path / "family.py").write_text(
        "def make(seed):\n    return lambda x: x[0] + seed, [(0, 1)], seed\n"
        "def make_without_optimum(seed):\n    return make(seed)[:2]\n"
    )
    with_optimum, without_optimum = (
        run_episode(make_problem(f"{tmp_path}/family.py:{name}"), make_policy("random"), 3)
        for name in ("make", "make_without_optimum")
    )
    assert with_optimum.regret == pytest.approx(min(with_optimum.xs)[0])
    assert (without_optimum.regret, without_optimum.best) == (None, with_optimum.best)


def test_family_best_value_satisfies_constraints():
    def make_instance(seed):
        np.random.RandomState(seed)  # rejects a seed of 2**32 or more
        return {"fn": lambda x: (x[0], {"c": x[0]}), "bounds": [(0, 1)], "constraints": ["c >= 0.5"]}

    episode = run_episode(FamilyEnv(make_instance), make_policy("random"), 2**40)
    assert episode.best == min(x for (x,) in episode.xs if x >= 0.5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda seed: evaluate_sphere, "must return"),
        (lambda seed: 1 / 0, "raised ZeroDivisionError"),
        (lambda seed: (evaluate_sphere, [(0, seed + 1)]), "differ in bounds"),
        (lambda seed: (evaluate_sphere, BOUNDS, seed or None), "optimum"),
    ],
)
def test_invalid_family_raises_specific_error(make, message):
    with pytest.raises(InputError, match=message):
        FamilyEnv(make).reset(seed=1)
