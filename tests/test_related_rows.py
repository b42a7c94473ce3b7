"""End-to-end suggestions with block effects, weighted rows, source tasks and priors."""

import numpy as np
import pandas as pd
import pytest

from bbo_env.errors import InputError
from bbo_env.policies import Optimizer, minimize
from bbo_env.protocols.campaign.suggest import suggest_next

DOSE_FACTOR = "dose = { low = 0, high = 10 }\n"


def suggest_batch(directory, rows, spec_keys, factors, count=2, **options):
    pd.DataFrame(rows).to_csv(directory / "runs.csv", index=False)
    (directory / "spec.toml").write_text(
        f'table = "runs.csv"\nmaximize = "gain"\n{spec_keys}\n[factors]\n{factors}'
    )
    return pd.DataFrame(suggest_next(directory / "spec.toml", count, **options).settings)


@pytest.mark.parametrize("spec_key", ['time = "week"', 'strata = ["week"]'])
def test_suggestion_adjusts_arms_by_concurrent_control(working_directory, spec_key):
    dose, week = np.array([5, 1, 2, 4, 5, 7, 8, 10]), np.repeat([1, 2], 4)
    rows = {"dose": dose, "week": week, "control": dose == 5, "gain": 20 * week - 0.1 * (dose - 3) ** 2}
    assert suggest_batch(working_directory, rows, f'baseline = "control"\n{spec_key}', DOSE_FACTOR).dose[
        0
    ] == pytest.approx(3, abs=1)


@pytest.mark.parametrize("spec_key", ['weight = "users"', 'errors = { gain = "se" }'])
def test_suggestion_ignores_outlier_in_high_variance_arm(working_directory, spec_key):
    dose, users = np.array([0, 2, 4, 5, 7, 10, 8.5]), np.array([1e6] * 6 + [40])
    rows = {
        "dose": dose,
        "users": users,
        "se": 50 / users**0.5,
        "gain": 9 * (users < 99) - 0.1 * (dose - 3) ** 2,
    }
    assert suggest_batch(working_directory, rows, spec_key, DOSE_FACTOR).dose[0] == pytest.approx(3, abs=1)


@pytest.mark.parametrize("pinned_value", [35, 65])
def test_source_rows_are_weighted_by_distance_in_pinned_factor(working_directory, pinned_value):
    humidity, dose = np.random.default_rng(0).uniform([30, 0], [70, 10], (30, 2)).round(1).T
    rows = {"humidity": humidity, "dose": dose, "gain": -((dose - (humidity - 25) / 5) ** 2)}
    batch = suggest_batch(
        working_directory, rows, "", f"{DOSE_FACTOR}humidity = {{ values = [{pinned_value}] }}"
    )
    assert (batch.humidity == pinned_value).all()
    assert batch.dose[0] == pytest.approx((pinned_value - 25) / 5, abs=1)


def make_source_rows(**columns):
    dose = np.linspace(0, 10, 9)
    return pd.DataFrame({"dose": dose, "gain": 50 - (dose - 8.2) ** 2, **columns})


@pytest.mark.parametrize("levels", ['["new"]', '["new", "newer"]'])
def test_rows_of_undeclared_level_transfer_to_declared_levels(working_directory, levels):
    batch = suggest_batch(
        working_directory, make_source_rows(lot="old"), "", f"{DOSE_FACTOR}lot = {{ values = {levels} }}"
    )
    assert batch.lot.str.startswith("new").all()
    assert batch.dose[0] == pytest.approx(8.2, abs=0.7)


def test_source_rows_in_earlier_use_no_budget_and_are_never_best():
    bounds = {"dose": (0, 10), "lot": {"values": ["new"]}}
    earlier = make_source_rows(lot="old").rename(columns={"gain": "value"})
    result = minimize(
        lambda setting: -abs(setting["dose"] - 8), bounds, budget=2, maximize=True, earlier=earlier
    )
    assert (result.nfev, result.x["lot"]) == (2, "new")
    assert -0.7 < result.fun <= 0


def test_spec_prior_runs_only_in_sandbox(working_directory):
    (working_directory / "prior.py").write_text("def prior(setting):\n    return -abs(setting['dose'] - 1.5)")
    assert suggest_batch(working_directory, make_source_rows()[:0], 'prior = "prior.py"', DOSE_FACTOR).dose[
        0
    ] == pytest.approx(1.5, abs=0.7)
    (working_directory / "prior.py").write_text(
        "open('written', 'w').write('x')\ndef prior(setting):\n    return 1"
    )
    with pytest.raises(InputError, match="The prior"):
        suggest_batch(working_directory, make_source_rows(), 'prior = "prior.py"', DOSE_FACTOR)
    assert not (working_directory / "written").exists()


def test_invalid_prior_is_rejected_before_x0_is_returned():
    with pytest.raises(InputError, match="finite number"):
        Optimizer({"dose": (0, 10)}, prior=lambda setting: float("nan"), x0={"dose": 1}).ask()
