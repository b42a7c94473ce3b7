"""Each check of `check_problem` fails on a problem with the corresponding defect."""

import itertools
import math
import threading

import numpy as np
import pytest
from registered_envs import ENV_IDS, make_env

from bbo_env.family import FamilyEnv
from bbo_env.problem_checker import ProblemContractError, check_problem


def make_declaration(seed):
    rng = np.random.default_rng(seed)
    centre = rng.uniform(0.2, 0.4, 2)

    def evaluate_truth(x):
        return float(np.sum((x - centre) ** 2)), {"load": x[0]}

    def evaluate_noisy(x):
        value, outcomes = evaluate_truth(x)
        return value + rng.normal(0, 0.01), outcomes

    return {
        "fn": evaluate_noisy,
        "true_fn": evaluate_truth,
        "bounds": [(0, 1)] * 2,
        "constraints": ["load <= 0.8"],
        "baseline": [0.7, 0.7],
        "optimum": 0.0,
        "budget": 6,
        "batch_size": 2,
    }


def transform_value(key, transform):
    """Return a family in which `transform(value, x)` replaces the value of the function `key`."""

    def make_instance(seed):
        declaration = make_declaration(seed)

        def evaluate_point(x):
            value, outcomes = declaration[key](x)
            return transform(value, x), outcomes

        return declaration | {key: evaluate_point}

    return make_instance


def collect_failures(problem, **arguments):
    with pytest.raises(ProblemContractError) as error:
        check_problem(problem, **arguments)
    lines = str(error.value).splitlines()[1:]
    assert all(line.startswith("- ") for line in lines)
    pairs = (line.removeprefix("- ").split(": ", 1) for line in lines)
    return {name: message for names, message in pairs for name in names.split(", ")}


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_registered_environment_passes(env_id, tmp_path):
    assert check_problem(make_env(env_id, tmp_path, batch_size=2), sample_count=20) is None


@pytest.mark.parametrize(
    "problem", [make_declaration, "bbob:3", {"fn": sum, "bounds": [(0, 1)]}], ids=["make", "spec", "dict"]
)
def test_each_kind_of_argument_is_accepted(problem):
    assert check_problem(problem) is None


def test_invalid_declaration_is_reported_once():
    failures = collect_failures(lambda seed: make_declaration(seed) | {"optimun": 0})
    assert list(failures) == ["declaration"]
    assert "optimun" in failures["declaration"]


def test_observation_outside_the_space_fails_gymnasium_check():
    class ExtraKeyEnv(FamilyEnv):
        def reset(self, *, seed=None, options=None):
            observation, info = super().reset(seed=seed, options=options)
            return observation | {"extra": 1}, info

    assert "observation space" in collect_failures(ExtraKeyEnv(make_declaration))["Gymnasium interface"]


def test_unseeded_instance_fails_repeatability():
    counter = itertools.count()
    assert "different values" in collect_failures(lambda _: make_declaration(next(counter)))["repeatability"]


def test_shared_noise_generator_fails_repeatability():
    rng = np.random.default_rng(0)
    failures = collect_failures(transform_value("fn", lambda value, _: value + rng.normal(0, 0.01)))
    assert "different noise" in failures["repeatability"]


def test_ignored_seed_fails():
    assert list(collect_failures(lambda _: make_declaration(0))) == ["different instances"]


def test_non_finite_value_fails_unless_allowed():
    make_instance = transform_value("true_fn", lambda value, x: math.inf if x[1] > 0.9 else value)
    assert list(collect_failures(make_instance)) == ["finite values"]
    check_problem(make_instance, allow_failures=True)
    failures = collect_failures({"fn": lambda _: math.nan, "bounds": [(0, 1)]}, allow_failures=True)
    assert "Every evaluation" in failures["finite values"]


def test_infeasible_baseline_fails():
    failures = collect_failures(lambda seed: make_declaration(seed) | {"baseline": [0.9, 0.5]})
    (message,) = failures.values()
    assert "baseline" in message
    assert "load" in message


def test_point_better_than_optimum_fails():
    failures = collect_failures(lambda seed: make_declaration(seed) | {"optimum": 0.05})
    assert "better than `optimum`" in failures["optimum"]


def test_hypervolume_above_optimum_fails():
    declaration = {
        "fn": lambda x: {"a": x[0], "b": 1 - x[0]},
        "bounds": [(0, 1)],
        "goals": {"a": "min", "b": "min"},
        "reference_point": [1, 1],
    }
    check_problem(declaration | {"optimum": 0.5})
    assert "hypervolume" in collect_failures(declaration | {"optimum": 0.48})["optimum"]


def test_noisy_true_fn_fails():
    def make_instance(seed):
        declaration = make_declaration(seed)
        return declaration | {"true_fn": declaration["fn"], "optimum": None}

    assert "`true_fn`" in collect_failures(make_instance)["deterministic truth"]


def test_undeclared_noise_fails():
    failures = collect_failures(lambda seed: make_declaration(seed) | {"true_fn": None, "optimum": None})
    assert "Declare" in failures["deterministic truth"]


def test_true_fn_in_other_units_fails():
    assert list(collect_failures(transform_value("true_fn", lambda value, _: 2 * value))) == [
        "consistent truth"
    ]


def test_unpicklable_state_fails():
    lock = threading.Lock()
    failures = collect_failures(transform_value("fn", lambda value, _: value + lock.locked()))
    assert "lock" in failures["pickling"]


def test_exception_in_fn_is_reported_once():
    with pytest.raises(ProblemContractError, match="ZeroDivisionError") as error:
        check_problem({"fn": lambda _: 1 / 0, "bounds": [(0, 1)]})
    assert len(str(error.value).splitlines()) == 2


def test_biased_constraint_fails_unless_a_control_measures_the_bias():
    def make_instance(seed):
        declaration = make_declaration(seed)
        return declaration | {"fn": lambda x: (declaration["fn"](x)[0], {"load": x[0] + 0.05})}

    assert "load" in collect_failures(make_instance)["consistent truth"]
    check_problem(lambda seed: make_instance(seed) | {"concurrent_control": True})
