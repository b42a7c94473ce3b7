"""A campaign report respects rules and constraints, and makes only claims that the data support."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from browser_helpers import browser, is_in_viewport, open_page  # noqa: F401
from campaign_files import run_report, write_campaign
from matplotlib.figure import Figure

from bbo_env.policies.analysis.diagnostics import compute_accuracy
from bbo_env.protocols.campaign.report import figures
from bbo_env.protocols.campaign.report.summary import generate_summary_lines
from bbo_env.protocols.campaign.report.write import CampaignReport


def analyze_campaign(directory, spec_keys, columns):
    return CampaignReport.from_file(write_campaign(directory, spec_keys, columns), {}).analysis


@pytest.mark.parametrize(
    "spec_keys",
    [
        'rules = ["feed + speed <= 10"]\n[factors]\nfeed = [0, 9]\nspeed = [0, 9]',
        "[factors]\nfeed = [0, 6]\nspeed = [0, 9]",
        'constraints = ["heat < 50"]\nfactors = ["feed", "speed"]',
        'candidates = "list.csv"\nconstraints = ["price <= 5"]\nfactors = ["feed", "speed"]',
    ],
    ids=["rule", "bound", "constraint", "rejected candidate"],
)
def test_best_row_and_running_best_use_only_eligible_rows(tmp_path, spec_keys):
    (tmp_path / "list.csv").write_text("feed,speed,price\n1,2,1\n4,4,2\n8,7,9\n2,2,1\n")
    columns = {"feed": [1, 4, 8, 4], "speed": [2, 4, 7, 4], "rate": [3, 7, 15, 8], "heat": [9, 20, 70, 21]}
    analysis = analyze_campaign(tmp_path, f'maximize = "rate"\n{spec_keys}', columns)
    assert dict(generate_summary_lines(analysis))["Best single run:"].startswith("Row 5 gave rate 8.")
    axes = Figure().add_subplot()
    figures._plot_progress(axes, analysis, analysis.model.task.goals[0])
    (running_best,) = (line for line in axes.lines if line.get_drawstyle() == "steps-post")
    assert max(running_best.get_ydata()) == 8


def test_importance_summary_names_main_factor_of_constrained_outcome(tmp_path):
    rng = np.random.default_rng(0)
    feed, coolant = rng.random((2, 16)).round(2)
    columns = {"feed": feed, "coolant": coolant, "rate": 10 * feed, "heat": 80 - 60 * coolant}
    spec_keys = 'maximize = "rate"\nconstraints = ["heat < 50"]\nfactors = ["feed", "coolant"]'
    lines = dict(generate_summary_lines(analyze_campaign(tmp_path, spec_keys, columns)))
    assert "heat, which has a limit, depends most on coolant" in lines["What matters:"]
    assert "hardly" not in lines["What matters:"]


@pytest.mark.parametrize("replicate_count", [0, 1])
def test_summary_reports_unmeasured_noise_without_replicates(tmp_path, replicate_count):
    feed = np.append(np.arange(12), [5] * replicate_count)
    columns = {"feed": feed, "rate": feed + np.random.default_rng(0).normal(0, 0.2, len(feed))}
    lines = dict(
        generate_summary_lines(analyze_campaign(tmp_path, 'maximize = "rate"\nfactors = ["feed"]', columns))
    )
    assert ("the noise is not measured" in lines["How sure:"]) == (replicate_count == 0)


@pytest.mark.parametrize(("scale", "expected"), [(1.1, True), (3.0, False)])
def test_outcome_is_predictable_only_if_model_error_is_below_baseline_error(scale, expected):
    observed = np.linspace(-1, 1, 20)
    held_out = SimpleNamespace(
        row_indices=np.arange(20), observed=observed, predicted=scale * observed, baseline=0 * observed
    )
    model = SimpleNamespace(
        calibrated_models={"rate": SimpleNamespace(held_out=held_out)}, task=SimpleNamespace(goals=["rate"])
    )
    assert compute_accuracy(model)["rate"].is_predictable == expected


def test_outcome_with_constant_predictions_is_not_predictable():
    observed = np.linspace(-1, 1, 20)
    held_out = SimpleNamespace(
        row_indices=np.arange(20), observed=observed, predicted=np.zeros(20), baseline=np.ones(20)
    )
    model = SimpleNamespace(
        calibrated_models={"rate": SimpleNamespace(held_out=held_out)}, task=SimpleNamespace(goals=["rate"])
    )
    assert compute_accuracy(model)["rate"].is_predictable is False


def run_two_goal_report(directory, wear_optimum):
    rng = np.random.default_rng(1)
    feed, speed = rng.random((2, 24)).round(2)
    columns = {
        "feed_per_tooth": feed,
        "spindle_speed": speed,
        "roughness": 1000 * ((feed - 0.2) ** 2 + (speed - 0.5) ** 2) + rng.normal(0, 3, 24),
        "tool_wear": 1000 * ((feed - wear_optimum) ** 2 + (speed - 0.5) ** 2) + rng.normal(0, 3, 24),
        "heat": 10 * speed + rng.normal(0, 0.1, 24),
    }
    spec_keys = 'minimize = ["roughness", "tool_wear"]\nconstraints = ["heat < 9"]\n'
    return run_report(
        write_campaign(directory, spec_keys + 'factors = ["feed_per_tooth", "spindle_speed"]', columns),
        "--json",
    )


def test_front_has_one_member_for_nearly_aligned_goals(tmp_path):
    assert len(run_two_goal_report(tmp_path, 0.23)["front"]) == 1


def test_front_members_are_distinct_numbered_and_fit_narrow_viewport(browser, tmp_path):  # noqa: F811
    front = run_two_goal_report(tmp_path, 0.9)["front"]
    means = np.array(
        [[member["predicted"][name]["mean"] for name in ("roughness", "tool_wear")] for member in front]
    )
    assert len(front) >= 5
    assert all((np.abs(a - b) > 0.04 * np.ptp(means, axis=0)).any() for a, b in combinations(means, 2))
    page = open_page(browser, tmp_path / "report.html", 390)
    labels = page.locator("#recommendation svg text").all_text_contents()
    assert {str(number + 1) for number in range(len(front))} <= set(labels)
    assert is_in_viewport(page.locator("#recommendation td"), 390)
