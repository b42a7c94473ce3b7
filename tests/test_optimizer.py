"""`Optimizer`: the budget, pending settings, threads, and the inputs that the policy receives."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from bbo_env.errors import InputError
from bbo_env.policies import Finished, Optimizer, Policy, minimize
from bbo_env.policies.controls import RandomSearch
from bbo_env.policies.providers.base import Reply, Usage

UNIT_SQUARE = {"a": (0, 1), "b": (0, 1)}
FINITE_FACTORS = {"n": {"values": [1, 2, 3]}, "kind": {"values": [None, (64, 64)]}}


def evaluate_sphere(setting):
    return (setting["a"] - 0.3) ** 2 + (setting["b"] - 0.6) ** 2


class UpperBoundPolicy(Policy):
    stateless = True

    def act(self, observation):
        return self.task.upper


class SpyPolicy(RandomSearch):
    reads_outcomes = True

    def act(self, observation):
        self.last_history = self.task.history(observation)
        return super().act(observation)


@settings(derandomize=True, max_examples=100, deadline=None)
@example(["ask", "ask", "replace"], False)
@given(st.lists(st.sampled_from(["ask", "ask", "tell", "unasked", "replace"]), max_size=20), st.booleans())
def test_any_call_sequence_respects_budget_avoids_duplicate_pending_and_terminates(operations, is_finite):
    bounds, unasked = (
        (FINITE_FACTORS, {"n": 1, "kind": None}) if is_finite else (UNIT_SQUARE, {"a": 0.123, "b": 0.456})
    )
    optimizer, pending = Optimizer(bounds, 5, UpperBoundPolicy()), []
    for operation in [*operations, *["ask", "tell"] * 12]:
        if operation == "ask" and not optimizer.done:
            with suppress(Finished):
                setting = optimizer.ask()
                assert setting not in pending and optimizer.result_count + len(pending) < 5
                pending.append(setting)
        elif operation == "tell" and pending:
            optimizer.tell(pending.pop(0), 1.0)
        elif (
            operation in ("unasked", "replace")
            and unasked not in pending
            and optimizer.result_count + len(pending) < 5
        ):
            pending = pending[operation == "replace" :]
            optimizer.tell(unasked, 1.0)
    assert optimizer.done and optimizer.result().nfev <= 5


def test_tell_with_asked_resolves_replaced_setting():
    optimizer = Optimizer(UNIT_SQUARE, 4, "random")
    while not optimizer.done:
        asked = optimizer.ask()
        optimizer.tell({"a": 1 - asked["a"], "b": 0}, 1.0, asked=asked)
    assert optimizer.result().nfev == 4


def test_optimizer_is_thread_safe():
    def run_worker(_):
        with suppress(Finished):
            while True:
                optimizer.tell(setting := optimizer.ask(), evaluate_sphere(setting))

    with Optimizer(UNIT_SQUARE, 16, "cobyla") as optimizer, ThreadPoolExecutor(4) as executor:
        list(executor.map(run_worker, range(4)))
    assert optimizer.result().nfev == len({str(x) for x in optimizer.result().xs}) == 16


@pytest.mark.parametrize("policy", ["random", "default"])
def test_finite_space_is_evaluated_once_unless_noisy(policy):
    result = minimize(lambda setting: setting["n"], FINITE_FACTORS, 20, policy)
    assert len({str(x) for x in result.xs}) == result.nfev == 6 and result.success
    assert "No allowed setting is left" in result.message
    assert minimize(lambda setting: setting["n"], FINITE_FACTORS, 8, policy, noisy=True).nfev == 8


@pytest.mark.parametrize("options", [{}, {"rules": "a + b <= 1.5"}, {"candidates": "grid"}])
def test_batch_is_separated_for_constant_policy(options):
    if "candidates" in options:
        options = {"candidates": list(itertools.product(np.linspace(0.8, 1, 41), repeat=2))}
    optimizer = Optimizer(UNIT_SQUARE, 30, UpperBoundPolicy(), **options)
    optimizer.tell({"a": 0.999, "b": 0.999}, 1.0)
    batch = np.array([list(optimizer.ask().values()) for _ in range(24)])
    assert pdist(batch, "chebyshev").min() > 0.01 < cdist(batch[1:], [[0.999] * 2], "chebyshev").min()
    assert batch[0].sum() == pytest.approx(1.5 if "rules" in options else 2, abs=0.006)


@pytest.mark.parametrize("candidate_count", [50, 1500])
def test_projection_returns_nearest_unevaluated_candidate(candidate_count):
    rng = np.random.default_rng(0)
    candidates, points = rng.random((candidate_count, 2)).round(6), rng.random((200, 2))
    earlier = pd.DataFrame(candidates[candidates[:, 0] < 0.5], columns=["a", "b"]).assign(value=1)[:500]
    optimizer = Optimizer(UNIT_SQUARE, 9, spy := SpyPolicy(), candidates=candidates, earlier=earlier)
    optimizer.ask()
    remaining = candidates[cdist(candidates, optimizer.history.x).min(axis=1) > 0]
    assert np.array_equal(spy.task.landing(points), remaining[cdist(points, remaining).argmin(axis=1)])


def test_prior_ranks_candidates():
    candidates = np.random.default_rng(0).random((40, 2)).round(3)
    result = minimize(lambda x: x @ x, [(0, 1)] * 2, 4, candidates=candidates, prior=lambda x: -x @ x)
    assert result.fun <= np.sort(np.square(candidates).sum(axis=1))[2]


def test_batch_is_filled_when_minimum_separation_is_unattainable():
    optimizer = Optimizer([(0, 1)], 120, UpperBoundPolicy())
    assert len({optimizer.ask()[0] for _ in range(120)}) == 120


def test_noisy_result_is_not_best_single_observation():
    optimizer = Optimizer({"kind": {"values": ["a", "b"]}}, maximize=True)
    for kind, value in zip("aaaabbbb", [70, 95, 68, 71, 88, 89, 90, 88], strict=True):
        optimizer.tell({"kind": kind}, value)
    result, best = optimizer.result(), optimizer.best()
    assert result.x == best["setting"] == {"kind": "b"} and 80 < result.fun < 90
    worse, better = (
        prediction["predicted"]["value"] for prediction in optimizer.predict([{"kind": "a"}, {"kind": "b"}])
    )
    assert worse["mean"] < better["mean"] == pytest.approx(best["predicted"]["value"]["mean"])
    assert better["low"] < 88 < better["high"]


def test_policy_receives_prior_source_tasks_warm_start_and_errors():
    earlier = pd.DataFrame({"a": 0.5, "b": [0.1, 0.2, 0.3], "lot": ["old", "old", "new"], "yield": [1, 2, 3]})
    bounds, options = (
        UNIT_SQUARE | {"lot": {"values": ["new"]}},
        {"prior": evaluate_sphere, "description": "A quadratic"},
    )
    optimizer = Optimizer(bounds, 2, spy := SpyPolicy(), goals={"yield": "max"}, earlier=earlier, **options)
    optimizer.tell({"a": 0, "b": 0}, {"yield": 2.5}, error=0.5)
    optimizer.ask()
    assert (spy.task.prior, spy.task.description, spy.task.noisy) == (evaluate_sphere, "A quadratic", True)
    assert spy.task.related.y.tolist() == [-1, -2] and spy.last_history.y.tolist() == [-3, -2.5]
    assert spy.last_history.errors[1].tolist() == [0.5]
    with pytest.warns(UserWarning, match="does not apply to this policy: the `prior`, the rows of related"):
        Optimizer(bounds, 2, "cobyla", goals={"yield": "max"}, earlier=earlier, **options)


def test_warm_start_row_uses_no_budget_and_may_be_best():
    earlier = [{"a": 0.3, "b": 0.6, "value": 0}, {"a": 2, "b": 2, "value": -1}]
    result = minimize(evaluate_sphere, UNIT_SQUARE, 3, "random", earlier=earlier)
    assert (result.nfev, result.x, result.fun) == (3, {"a": 0.3, "b": 0.6}, 0)


def test_rules_are_satisfied_and_inactive_rule_changes_nothing():
    constrained = minimize(
        evaluate_sphere, UNIT_SQUARE, 10, "random", rules="a * b <= 0.1", constraints=["a >= 0.2"]
    )
    assert all(x["a"] * x["b"] <= 0.1 and x["a"] >= 0.2 for x in constrained.xs)
    with_inactive_rule, without_rules = (
        minimize(evaluate_sphere, UNIT_SQUARE, 8, rules=rules).ys for rules in (["a + b <= 5"], [])
    )
    assert with_inactive_rule == pytest.approx(without_rules, abs=1e-6)


def test_maximize_keeps_sign_of_results():
    maximized = minimize(lambda setting: -evaluate_sphere(setting), UNIT_SQUARE, 6, "gp", maximize=True)
    minimized = minimize(evaluate_sphere, UNIT_SQUARE, 6, "gp")
    assert (maximized.x, maximized.fun, maximized.ys.tolist()) == (
        minimized.x,
        -minimized.fun,
        (-minimized.ys).tolist(),
    )


def test_multi_objective_result_has_pareto_front_and_balanced_member():
    goals, rows = {"gain": "max", "size": 10}, [(9, 19), (5, 12), (1, 10), (4, 7), (9, 20)]
    optimizer = Optimizer({"a": (0, 9)}, policy="random", goals=goals)
    for a, (gain, size) in enumerate(rows):
        optimizer.tell({"a": a}, {"gain": gain, "size": size})
    result = optimizer.result()
    assert (result.x, result.fun) == ({"a": 1}, {"gain": 5, "size": 12})
    assert [member.x["a"] for member in result.front] == [2, 1, 0] and np.array_equal(result.ys, rows)


def test_x0_is_evaluated_first_and_callback_stops_run(capsys):
    x0 = [{"a": 0.1, "b": 0.2}, {"b": 0, "a": 1}]
    result = minimize(
        evaluate_sphere,
        UNIT_SQUARE,
        9,
        "cobyla",
        x0=x0,
        callback=lambda intermediate: intermediate.nfev == 4,
        progress=True,
    )
    assert result.xs[:2] == x0 and result.nfev == 4 and "4/9" in capsys.readouterr().err


def test_workers_run_concurrently_and_exception_keeps_other_results(tmp_path):
    barrier = threading.Barrier(3, timeout=60)

    def evaluate_at_barrier(setting):
        return 1 / barrier.wait()  # one of the three divides by zero

    assert (
        minimize(
            evaluate_at_barrier, UNIT_SQUARE, 6, "random", workers=3, catch=ZeroDivisionError
        ).feasible.sum()
        == 4
    )
    with pytest.raises(ZeroDivisionError):
        minimize(evaluate_at_barrier, UNIT_SQUARE, 3, "random", workers=3, log=tmp_path / "log.csv")
    assert len(pd.read_csv(tmp_path / "log.csv")) == 2


@pytest.mark.parametrize(("budget", "expected_call_count"), [(1, 3), (50, 9)])
def test_result_is_unsuccessful_if_every_model_reply_is_unusable(budget, expected_call_count):
    class UnusableReplyProvider:
        call_count = 0

        def complete(self, request):
            self.call_count += 1
            return Reply(text="No idea.")

    with pytest.warns(RuntimeWarning, match="no usable answer"):
        assert not minimize(
            evaluate_sphere, UNIT_SQUARE, budget, "llm", model=(model := UnusableReplyProvider())
        ).success
    assert model.call_count == expected_call_count


def test_model_cost_is_capped_by_default(monkeypatch):
    class ExpensiveProvider:
        def complete(self, request):
            return Reply(text='{"points": [[0.5, 0.5]]}', usage=Usage(output_tokens=1_000_000))

    monkeypatch.setattr(
        "bbo_env.policies.providers.cost_cap.make_provider", lambda settings: ExpensiveProvider()
    )
    with pytest.warns(RuntimeWarning, match="of 25 spent.*`max_dollars`"):
        result = minimize(evaluate_sphere, UNIT_SQUARE, 20, "llm", model="anthropic:claude-sonnet-4-5")
    assert 1 <= result.nfev <= 3 and not result.success


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fn": lambda setting: (1.0, 0.1)}, "error=0.1.*goals="),
        ({"goals": {"y": "max", "z": "min"}}, "must return {'y': number, 'z': number}"),
        ({"goals": {"y": "max", "z": "min"}, "policy": "cobyla"}, "one goal"),
        ({"goals": {"y": "up"}}, "The goal for 'y'"),
        ({"goals": {"a": "max"}}, "both a goal and a factor"),
        ({"goals": {"y": "max"}, "maximize": True}, "without `maximize`"),
        ({"constraints": ["c >= 2", "c < 2"]}, "contradict"),
        ({"constraints": ["c >= baseline"]}, "as a number"),
        ({"x0": {"a": 1, "b": 1}, "rules": "a + b <= 1"}, "violates a rule"),
        ({"bounds": {"batch": [16, 32]}}, "range or levels"),
        ({"candidates": [[1, 2, 3]]}, "`candidates` must contain"),
        ({"prior": 3}, "must be a function"),
        ({"workers": 0}, "number of threads"),
    ],
)
def test_invalid_argument_raises_specific_error(options, message):
    with pytest.raises(InputError, match=message):
        minimize(**{"fn": evaluate_sphere, "bounds": UNIT_SQUARE, "policy": "random"} | options)
