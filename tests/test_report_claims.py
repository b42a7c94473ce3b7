"""The claims in a run's report are supported by its statistics, and consistent between its sections."""

import re

import pytest
from browser_helpers import browser, is_in_viewport, open_page  # noqa: F401
from run_factories import (
    MODEL,
    create_benchmark_run,
    create_multi_problem_run,
    create_run,
    make_episode,
    make_plan,
)
from test_report import HIGH_VALUES, LOW_VALUES, STUDY_ROLES, TABLE_EPISODE_FIELDS, render_text_and_json

from bbo_env.protocols.campaign.report.formatting import format_interval
from bbo_env.protocols.design.planning import create_benchmark_design
from bbo_env.protocols.design.study import Study
from bbo_env.protocols.report import summarise, write_report
from bbo_env.protocols.report.figures import render_figures
from bbo_env.protocols.report.parts.formatting import format_estimate

NEAR_LOW_VALUES = [value + 0.02 + (-1) ** index for index, value in enumerate(LOW_VALUES)]


def test_benchmark_comparisons_form_one_holm_family(tmp_path):
    arms = ["random", "centre", "coordinate", "cma", "gp"]
    plan = create_benchmark_design(arms, ["quadratic"], instances=6, dim=8, budget=1, seed=0).plan
    run = create_run(tmp_path, plan)
    run.episodes.append(
        [
            make_episode(arm, instance, [LOW_VALUES[instance] / (1 + rank)])
            for instance in range(6)
            for rank, arm in enumerate(arms)
        ]
    )
    _, data = render_text_and_json(run)
    assert [(row["wilcoxon"]["p"], row["holm"]) for row in data["comparisons"]] == [(1 / 32, 4 / 32)] * 4
    assert data["leads"][0]["holm"] == 5 / 32
    assert "TOO FEW INSTANCES" in data["notices"]


def test_near_tie_has_no_winner_and_appears_in_the_paired_table(tmp_path):
    run = create_benchmark_run(tmp_path, {"first": HIGH_VALUES, "b": NEAR_LOW_VALUES, "a": LOW_VALUES})
    text, data = render_text_and_json(run)
    assert data["verdict"] == (
        "No clear winner: the results do not separate a from b on quadratic (5.50 against 5.52)."
    )
    assert "a vs b (runner-up) -0.0200 none detected 5/10" in text
    summary = summarise(run)
    assert ">a vs b<" in list(render_figures(summary, summary.started_problems[0]))[1].svg
    assert len(data["comparisons"]) == 2


def test_near_tie_is_not_counted_as_a_win(tmp_path):
    final_values = {
        "quadratic": {"a": LOW_VALUES, "b": HIGH_VALUES},
        "bbob:1": {"a": LOW_VALUES, "b": NEAR_LOW_VALUES},
        "bbob:2": {"a": NEAR_LOW_VALUES, "b": LOW_VALUES},
    }
    run = create_multi_problem_run(tmp_path, final_values, study=Study(model=MODEL))
    assert render_text_and_json(run)[1]["answer"]["Which arm to use"] == (
        "Use a: it leads on 1 of 3 problems, quadratic (67% less regret than b). "
        "The results do not separate the first two arms on bbob:1 and bbob:2."
    )


def test_rounding_errors_count_as_ties(tmp_path):
    _, data = render_text_and_json(
        create_benchmark_run(tmp_path, {"a": LOW_VALUES, "b": [value * (1 + 4e-16) for value in LOW_VALUES]})
    )
    assert data["comparisons"][0]["ties"] == 10
    assert data["verdict"].startswith("No clear winner")


def test_untested_study_does_not_claim_significance(tmp_path):
    run = create_run(tmp_path, make_plan(STUDY_ROLES, budget=1, shared_context=True), Study(model=MODEL))
    run.episodes.append(
        [
            make_episode(arm, instance, [ys[instance]])
            for instance in range(10)
            for arm, ys in [("harness", LOW_VALUES), ("llm", HIGH_VALUES)]
        ]
    )
    _, data = render_text_and_json(run)
    assert data["verdict"].endswith(
        "led the model alone (llm) on quadratic, with 67% less regret (5.50 against 16.5)."
    )
    assert data["answer"]["How sure"] == (
        "harness won 10 of 10 instances. There is no test, as the model's replies were not independent."
    )


def test_untested_study_reports_a_near_tie_as_unresolved(tmp_path):
    final_values = {
        "quadratic": {"harness": LOW_VALUES, "llm": NEAR_LOW_VALUES},
        "bbob:1": {"harness": HIGH_VALUES, "llm": LOW_VALUES},
    }
    run = create_run(
        tmp_path,
        make_plan(STUDY_ROLES, tuple(final_values), budget=1, shared_context=True),
        Study(model=MODEL),
    )
    run.episodes.append(
        [
            make_episode(arm, instance, [final_values[name][arm][instance]], name)
            for name in final_values
            for instance in range(10)
            for arm in STUDY_ROLES
        ]
    )
    assert render_text_and_json(run)[1]["verdict"].endswith(
        "trailed the model alone (llm) on bbob:1, with 200% more regret (16.5 against 5.50). "
        "There is no clear difference on quadratic."
    )


def test_initial_viewport_shows_lift_and_baseline_scoring(browser, tmp_path):  # noqa: F811
    run = create_run(tmp_path, make_plan({"a": "classical", "b": "classical"}, ("table:t.toml",), 1, 1))
    run.episodes.append(
        [
            make_episode(
                arm,
                0,
                [y],
                "table:t.toml",
                -16.0,
                best=min(y, -10),
                deployed_counts=True,
                **TABLE_EPISODE_FIELDS,
            )
            for arm, y in [("a", -12.0), ("b", -9.0)]
        ]
    )
    page = open_page(browser, write_report(run, summarise(run)), 390)
    line = page.locator(".answer", has_text="The deployed row: It counts for every arm")
    assert line.inner_text().endswith("a +20.0% and b -10.0%.")
    assert is_in_viewport(line, 390, 800)


def test_arm_line_style_is_consistent_across_figures(tmp_path):
    final_values = {
        "quadratic": {"a": LOW_VALUES, "b": NEAR_LOW_VALUES, "c": HIGH_VALUES},
        "bbob:1": {"a": HIGH_VALUES, "b": NEAR_LOW_VALUES, "c": LOW_VALUES},
    }
    summary = summarise(create_multi_problem_run(tmp_path, final_values))
    styles = []
    for problem in summary.started_problems:
        legend = next(render_figures(summary, problem)).svg.partition('id="legend_1"')[2]
        styles.append(
            dict(map(reversed, re.findall(r'style="(fill: none.*?)".*?>(\w)</text>', legend, re.S)))
        )
    assert styles[0] == styles[1]
    assert len(set(styles[0].values())) == 3


@pytest.mark.parametrize(
    ("ys", "overrides", "expected"),
    [
        ([], {"error": "KeyError"}, "ended in an error before any result"),
        ([], {"stopped_early": True}, "stopped before the first evaluation"),
        ([None], {}, "had only failed evaluations"),
        ([1.0], {"slacks": [[-1.0]], "best": None}, "found nothing feasible"),
    ],
)
def test_unscored_episode_is_reported_with_its_cause(tmp_path, ys, overrides, expected):
    run = create_run(tmp_path, make_plan({"a": "classical", "b": "classical"}, instances=1, budget=1))
    run.episodes.append([make_episode("a", 0, ys, **overrides), make_episode("b", 0, [2.0])])
    text, data = render_text_and_json(run)
    assert data["notices"]["NO RESULT"].startswith(f"1 episode {expected}.")
    assert ("feasible" in text) == ("feasible" in expected)


def test_zero_variance_is_formatted_without_trailing_digits(tmp_path):
    text, _ = render_text_and_json(create_benchmark_run(tmp_path, {"a": [417.13] * 30}))
    assert "417 ± 0 " in text
    assert format_estimate(417.13, 3e-14) == "417 ± 0"
    assert format_interval(417.13, 417.13 - 1e-13, 417.13 + 1e-13) == "417.13"
