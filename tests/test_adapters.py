"""Other libraries' optimisers as policies, and our policies inside other libraries."""

import pickle
import subprocess
import sys

import numpy as np
import optuna
import pytest
import scipy.optimize
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.testing import pytest_samplers as suite

from bbo_env.errors import InputError
from bbo_env.policies import check_policy, minimize
from bbo_env.policies.adapters import NevergradPolicy, OptunaPolicy, PolicySampler, ScipyPolicy, scipy_method
from bbo_env.policies.adapters.optuna_space import OptunaSearchSpace

BOUNDS = [(-2, 2), (0, 10)]


def evaluate_quadratic(x):
    return (x[0] - 1) ** 2 + (x[1] - 3) ** 2 / 4


def evaluate_trial(trial):
    return evaluate_quadratic([trial.suggest_float("x2", -2, 2), trial.suggest_float("x10", 0, 10)])


def run_study(sampler, objective=evaluate_trial, trial_count=12, direction="minimize", **options):
    study = optuna.create_study(sampler=sampler, direction=direction)
    study.optimize(objective, n_trials=trial_count, **options)
    return study


def get_trial_points(study):
    return np.array([list(trial.params.values()) for trial in study.trials])


class TestOptunaSamplerSuite(
    suite.BasicSamplerTestCase, suite.RelativeSamplerTestCase, suite.MultiObjectiveSamplerTestCase
):
    @pytest.fixture
    def sampler(self):
        return PolicySampler


@pytest.mark.parametrize("spec", ["cobyla", "gp", "coordinate", "cma"])
def test_sampler_proposes_the_same_points_as_minimize(spec):
    expected = np.array(minimize(evaluate_quadratic, BOUNDS, 12, spec).xs)
    assert get_trial_points(run_study(PolicySampler(spec, budget=12))) == pytest.approx(expected)
    maximizing_study = run_study(
        PolicySampler(spec, budget=12), lambda trial: -evaluate_trial(trial), direction="maximize"
    )
    assert get_trial_points(maximizing_study) == pytest.approx(expected)


def test_sampler_with_search_space_uses_the_policy_from_the_first_trial():
    space = {"x2": FloatDistribution(-2, 2), "x10": FloatDistribution(0, 10)}
    study = run_study(PolicySampler("random", search_space=space), trial_count=3)
    assert get_trial_points(study) == pytest.approx(
        np.array(minimize(evaluate_quadratic, BOUNDS, 3, "random").xs)
    )


def test_sampler_continues_after_pickling_and_beyond_its_budget():
    study = pickle.loads(pickle.dumps(run_study(PolicySampler("cobyla", budget=4), trial_count=5)))
    study.optimize(evaluate_trial, n_trials=7)
    assert get_trial_points(study) == pytest.approx(
        np.array(minimize(evaluate_quadratic, BOUNDS, 12, "cobyla").xs)
    )


def test_sampler_converges_to_the_constraint_boundary():
    def evaluate_objective(trial):
        value = evaluate_trial(trial)
        trial.set_constraint("left", trial.params["x2"] + 1)
        return value

    assert get_trial_points(run_study(PolicySampler("cobyla"), evaluate_objective, 20))[-1][
        0
    ] == pytest.approx(-1, abs=0.05)


def test_sampler_avoids_failed_and_running_trials():
    def evaluate_objective(trial):
        value = evaluate_trial(trial)
        if trial.params["x2"] > 0.5:
            raise RuntimeError
        return value

    study = run_study(PolicySampler("cobyla"), evaluate_objective, catch=RuntimeError)
    for _ in range(3):
        evaluate_trial(study.ask())
    assert len(np.unique(get_trial_points(study), axis=0)) == 15


def test_sampler_models_conditional_parameters():
    def evaluate_objective(trial):
        if trial.suggest_categorical("model", ["svm", "gbm"]) == "svm":
            return 0.5 + np.log10(trial.suggest_float("C", 1e-3, 1e3, log=True) / 10) ** 2
        return np.log10(trial.suggest_float("lr", 1e-4, 1, log=True) / 0.1) ** 2

    study = run_study(PolicySampler(budget=16), evaluate_objective, 16)
    assert study.best_params == {"model": "gbm", "lr": pytest.approx(0.1, rel=0.2)}


def test_reset_inactive_moves_inactive_parameters_to_the_centre():
    def evaluate_objective(trial):
        layers = [trial.suggest_float(f"drop{i}", 0, 1) for i in range(trial.suggest_int("layers", 0, 3))]
        if len(layers) > 1 and trial.suggest_categorical("skip", [False, True]):
            layers.append(trial.suggest_float("gain", 0, 1))
        return sum(layers)

    trials = run_study(optuna.samplers.RandomSampler(0), evaluate_objective, 30).trials
    parameters = OptunaSearchSpace.from_trials(trials)
    for trial in trials:
        params_with_inactive = dict.fromkeys(parameters.distributions, 1) | trial.params
        assert np.array_equal(
            parameters.reset_inactive(parameters.encode_params(params_with_inactive)),
            parameters.encode_params(trial.params),
        )


def test_sampler_approaches_the_pareto_front_of_two_objectives():
    def evaluate_objective(trial):
        a, b = trial.suggest_float("a", 0, 1), trial.suggest_float("b", -1, 2)
        return a + b**2, a - b**2

    study = optuna.create_study(sampler=PolicySampler(budget=12), directions=["minimize", "maximize"])
    study.optimize(evaluate_objective, n_trials=12)
    assert sum(abs(trial.params["b"]) < 0.2 for trial in study.best_trials) >= 3


def test_sampler_accepts_categorical_choices_of_mixed_types():
    study = run_study(
        PolicySampler("gp"), lambda trial: trial.suggest_categorical("c", [2, None, "2"]) is not None, 4
    )
    assert study.best_params == {"c": None}


@pytest.mark.parametrize(
    "policy_factory",
    [
        lambda: ScipyPolicy(scipy.optimize.minimize, method="Nelder-Mead"),
        lambda: ScipyPolicy(scipy.optimize.minimize, method="SLSQP", constrained=True),
        lambda: ScipyPolicy(scipy.optimize.differential_evolution, popsize=3),
        lambda: ScipyPolicy(scipy.optimize.dual_annealing),
        lambda: OptunaPolicy(optuna.samplers.RandomSampler),
    ],
)
def test_wrapped_optimizers_satisfy_the_policy_contract(policy_factory):
    check_policy(policy_factory)


def test_scipy_policy_evaluates_the_same_points_as_scipy():
    evaluated_points = []
    scipy.optimize.minimize(
        lambda x: evaluated_points.append(x.copy()) or evaluate_quadratic(x),
        [0.5, 0.5],
        method="Powell",
        bounds=[(0, 1)] * 2,
    )
    result = minimize(
        evaluate_quadratic, [(0, 1)] * 2, 8, ScipyPolicy(scipy.optimize.minimize, method="Powell")
    )
    assert np.array(result.xs) == pytest.approx(np.array(evaluated_points[:8]))


def test_scipy_policy_reports_an_exception_in_the_minimizer():
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert not minimize(evaluate_quadratic, BOUNDS, 5, ScipyPolicy(lambda fun, x0: fun(x0) / 0)).success


@pytest.mark.parametrize("name", ["OnePlusOne", "TwoPointsDE"])
def test_nevergrad_policy_satisfies_the_contract_and_rejects_unknown_names(name):
    pytest.importorskip("nevergrad")
    check_policy(lambda: NevergradPolicy(name))
    with pytest.raises(InputError, match="Did you mean"):
        NevergradPolicy(name + "?")


def test_ngopt_converges_at_a_budget_that_selects_its_meta_model():
    pytest.importorskip("nevergrad")
    result = minimize(evaluate_quadratic, BOUNDS, 130, "ngopt")
    assert (result.success, result.nfev) == (True, 130)
    assert result.fun < 1e-3


def test_an_exhausted_sampler_ends_the_episode():
    policy = OptunaPolicy(optuna.samplers.GridSampler, search_space={"a": [0, 1, 3]})
    result = minimize(lambda setting: setting["a"], {"a": {"low": 0, "high": 4, "step": 1}}, 9, policy)
    assert result.success
    assert sorted(setting["a"] for setting in result.xs) == [0, 1, 2, 3]


def test_unclosed_solver_thread_does_not_block_interpreter_exit():
    pytest.importorskip("nevergrad")
    code = """
from bbo_env.policies import Optimizer
optimizer = Optimizer([(0, 1)] * 2, policy="ngopt")
for _ in range(3):
    optimizer.tell(x := optimizer.ask(), x @ x)
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0


def test_optuna_policy_converts_factors_to_native_distributions():
    recorded_distributions = {}

    class RecordingSampler(optuna.samplers.RandomSampler):
        def sample_independent(self, study, trial, name, distribution):
            recorded_distributions[name] = distribution
            return super().sample_independent(study, trial, name, distribution)

    factors = {
        "rate": {"low": 1e-3, "high": 1, "log": True},
        "trees": {"low": 1, "high": 500, "step": 1, "log": True},
        "share": {"low": 0, "high": 1, "step": 0.3},
        "kind": {"values": ["a", "b"]},
    }
    assert minimize(lambda setting: setting["rate"], factors, 6, OptunaPolicy(RecordingSampler)).nfev == 6
    assert recorded_distributions == {
        "rate": FloatDistribution(1e-3, 1, log=True),
        "trees": IntDistribution(1, 500, log=True),
        "share": FloatDistribution(0, 0.9, step=0.3),
        "kind": CategoricalDistribution(["a", "b"]),
    }
    with pytest.raises(InputError, match="Pass the class"):
        OptunaPolicy(RecordingSampler())


@pytest.mark.parametrize("bounds", [BOUNDS, scipy.optimize.Bounds([-2, 0], [2, 10])])
def test_scipy_method_starts_at_x0_and_converges(bounds):
    result = scipy.optimize.minimize(
        lambda x, shift: np.array([evaluate_quadratic(x) + shift]),
        [-1, 9],
        args=(5,),
        bounds=bounds,
        method=scipy_method(),
        options={"maxfev": 15},
    )
    assert (result.nfev, result.status, result.xs[0].tolist()) == (15, 0, [-1, 9])
    assert result.fun == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(
    "constraints",
    [
        {"type": "ineq", "fun": lambda x, upper_bound: upper_bound - x[0], "args": (0,)},
        [scipy.optimize.NonlinearConstraint(lambda x: x, -np.inf, [0, 9])],
        scipy.optimize.LinearConstraint([[1, 0]], -5, 0),
    ],
)
def test_scipy_method_satisfies_constraints_in_each_format(constraints):
    result = scipy.optimize.minimize(
        evaluate_quadratic, [-1, 5], bounds=BOUNDS, constraints=constraints, method=scipy_method("gp-strong")
    )
    assert result.x[0] <= 0
    assert result.fun < 1.3


def test_scipy_maxiter_counts_evaluations():
    options = {"maxiter": 4, "maxfev": 9}
    assert (
        scipy.optimize.minimize(
            evaluate_quadratic, [0, 0], bounds=BOUNDS, method=scipy_method("random"), options=options
        ).nit
        == 4
    )


def test_scipy_method_supports_both_callback_signatures():
    def stop_after_three_evaluations(intermediate_result):
        if intermediate_result.nfev == 3:
            raise StopIteration

    callback_points = []
    assert (
        scipy.optimize.minimize(
            evaluate_quadratic,
            [0, 0],
            bounds=BOUNDS,
            method=scipy_method("random"),
            callback=stop_after_three_evaluations,
        ).nfev
        == 3
    )
    result = scipy.optimize.minimize(
        evaluate_quadratic,
        [0, 0],
        bounds=BOUNDS,
        method=scipy_method("gp"),
        callback=lambda x: callback_points.append(x),
    )
    assert len(callback_points) == 20
    assert np.array_equal(callback_points[-1], result.x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "finite bounds"),
        ({"bounds": [(0, None), (0, 1)]}, "finite bounds"),
        ({"bounds": BOUNDS, "options": {"maxfun": 3}}, "Valid: maxfev"),
        ({"bounds": BOUNDS, "constraints": {"type": "eq", "fun": sum}}, "Equality"),
    ],
)
def test_scipy_method_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        scipy.optimize.minimize(evaluate_quadratic, [0, 0], method=scipy_method("random"), **arguments)
