"""`bbo report` on a spec or a log."""

import shutil

import numpy as np
import pytest
from browser_helpers import browser, is_in_viewport, open_page  # noqa: F401
from campaign_files import run_report, write_campaign

from bbo_env.policies import minimize
from bbo_env.protocols.campaign.report.formatting import format_interval

SCRIPT_TAG, IMAGE_TAG = "<script>alert(1)</script>", "<img src=x>$^$"


@pytest.fixture(scope="module")
def report_with_markup(tmp_path_factory):
    """The JSON and the page's path for a table whose names and levels contain HTML."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("campaign")
    temp, kind = np.append([40, 40], rng.uniform(40, 120, 22).round()), np.arange(24) // 2 % 2
    gloss = 90 - 0.01 * (temp - 85) ** 2 + 8 * kind + rng.normal(size=24)
    columns = {
        "temp (°C)": temp,
        SCRIPT_TAG: np.array(["plain", IMAGE_TAG])[kind],
        "</svg>yield": gloss.round(1),
        "cost": (temp / 10 + rng.normal(0, 0.1, 24)).round(2),
        "control": (np.arange(24) < 2).astype(int),
    }
    spec_keys = 'maximize = "</svg>yield"\nconstraints = "cost < 10"\nbaseline = "control"\n'
    spec_keys += f'factors = ["temp (°C)", "{SCRIPT_TAG}"]'
    return run_report(write_campaign(directory, spec_keys, columns), "--json"), directory / "report.html"


def test_json_has_documented_keys_and_accurate_values(report_with_markup):
    report, _ = report_with_markup
    best, predicted = report["best"], report["best"]["predicted"]["</svg>yield"]
    assert best["setting"] == {"temp (°C)": pytest.approx(85, abs=8), SCRIPT_TAG: IMAGE_TAG}
    assert predicted["low"] < predicted["mean"] < predicted["high"]
    assert predicted["mean"] == pytest.approx(98, abs=2)
    assert best["chance"] == report["limits"]["cost"] > 0.9
    assert report["gain"]["</svg>yield"]["mean"] == pytest.approx(28, abs=4)
    assert next(iter(report["importance"]["cost"])) == "temp (°C)"
    assert (report["conclusive"], report["front"], report["suspects"]) == (True, [], [])


@pytest.mark.parametrize(("width", "color_scheme"), [(360, "dark"), (1200, "light")])
def test_page_shows_summary_first_and_escapes_markup(browser, report_with_markup, width, color_scheme):  # noqa: F811
    report, path = report_with_markup
    page = open_page(browser, path, width, color_scheme)
    assert page.inner_text("h1") == report["summary"]
    assert f"{SCRIPT_TAG} = {IMAGE_TAG}" in report["summary"]
    assert report["summary"].endswith("better than the baseline.")
    assert is_in_viewport(page.locator("h1, .prediction"), width, 800)
    assert {SCRIPT_TAG, IMAGE_TAG, "</svg>yield"} <= set(page.locator("svg text").all_text_contents())


def test_report_is_inconclusive_for_pure_noise(tmp_path):
    x, y = np.random.default_rng(0).random((2, 20)).round(3)
    output = run_report(write_campaign(tmp_path, 'maximize = "y"\nfactors = ["x"]', {"x": x, "y": y}))
    assert output.startswith("No conclusion yet: in 20 results, no pattern in y can be told from noise.")
    assert "Recommend" not in output + (tmp_path / "report.html").read_text(encoding="utf-8")


def test_report_is_inconclusive_with_dominant_outlier(tmp_path):
    x = np.linspace(0, 1, 15).round(2)
    y = np.where(np.arange(15) == 3, 702, 60 + 30 * x)
    report = run_report(
        write_campaign(tmp_path, 'maximize = "y"\nfactors = ["x"]', {"x": x, "y": y}), "--json"
    )
    assert report["summary"].startswith("No conclusion yet: row 5 has y 702")
    assert report["suspects"][0]["row"] == 5


def test_page_is_written_for_empty_table(tmp_path):
    spec = write_campaign(tmp_path, 'minimize = "y"\n[factors]\nx = [0, 1]', {"x": [], "y": []})
    report = run_report(spec, "--json", "--out", tmp_path / "new/page.html")
    assert (report["best"], report["summary"]) == (None, "No conclusion yet: there are no results for y.")
    assert report["summary"] in (tmp_path / "new/page.html").read_text(encoding="utf-8")


def test_verdict_states_that_no_setting_is_feasible(tmp_path):
    x = np.linspace(0, 1, 12).round(2)
    spec_keys = 'maximize = "y"\nconstraints = "z < 0"\nfactors = ["x"]'
    output = run_report(write_campaign(tmp_path, spec_keys, {"x": x, "y": x, "z": 5 + x}))
    assert output.startswith("No setting is likely to meet the limits")
    assert "No run so far has met all the limits." in output


def test_report_of_two_goal_log_has_pareto_front_and_leaves_log_unchanged(tmp_path):
    log, goals = tmp_path / "log.csv", {"speed": "max", "cost": "min"}
    minimize(
        lambda setting: {"speed": setting["a"], "cost": setting["a"] ** 2},
        {"a": (0, 1)},
        10,
        "random",
        goals=goals,
        log=log,
    )
    original_content = log.read_bytes()
    report = run_report(log, "--json")
    speeds = [member["predicted"]["speed"]["mean"] for member in report["front"]]
    assert speeds == sorted(speeds, reverse=True)
    assert report["best"] in report["front"][1:-1]
    assert "The trade-off" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert log.read_bytes() == original_content


def test_report_warns_about_log_without_metadata(tmp_path):
    (log := tmp_path / "log.csv").write_text("evaluation,a,value,cost,status\n1,0.5,2,9,ok\n2,0.7,1,3,ok\n")
    assert "does not record its bounds, rules or limits" in run_report(log)


def test_invalid_arguments_exit_with_message_and_overwrite_nothing(tmp_path):
    spec = write_campaign(tmp_path, 'maximize = "y"\nfactors = ["x"]', {"x": [1, 2], "y": [3, 4]})
    table = shutil.copy(tmp_path / "runs.csv", tmp_path / "copy.csv")
    assert "is not a page" in run_report(spec, "--out", table, exit_code=2)
    assert table.read_bytes() == (tmp_path / "runs.csv").read_bytes()
    assert "give its spec" in run_report(table, exit_code=2)
    assert "for run folders" in run_report(spec, "--export", tmp_path / "export", exit_code=2)
    assert "is not a run folder" in run_report(tmp_path, "--out", "page.html", exit_code=2)
    assert "missing.toml" in run_report(tmp_path / "missing.toml", exit_code=2)


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((91.234, 87.01, 95.14), "91.2 (87.0 to 95.1)"),
        ((123456.7, 100000.2, 150000.0), "123,457 (100,000 to 150,000)"),
        ((1.5e-7, -1e-8, 3e-7), "1.5e-07 (-1.0e-08 to 3.0e-07)"),
        ((0.0, 0.0, 0.0), "0"),
    ],
)
def test_format_interval_chooses_precision_from_width(interval, expected):
    assert format_interval(*interval) == expected
