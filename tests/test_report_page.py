"""A run's report.html: content, layout in Chromium, escaping and size."""

import json
import re

import pytest
from browser_helpers import browser, is_in_viewport, open_page  # noqa: F401
from run_factories import (
    MARKUP,
    MODEL,
    add_practice,
    create_benchmark_run,
    create_finished_study,
    create_run,
    make_call,
    make_episode,
    make_plan,
)

from bbo_env.protocols.design.study import Study
from bbo_env.protocols.report import summarise, write_report

PRINTABLE_MARKUP = MARKUP.partition("\x1b")[0]


@pytest.fixture(scope="module")
def study_page(tmp_path_factory):
    """Return the path of a finished study's report."""
    run = create_finished_study(tmp_path_factory.mktemp("study"), instances=3)
    return write_report(run, summarise(run))


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1200, "light")])
def test_study_page_renders_all_sections_without_scripts_or_requests(browser, study_page, width, scheme):  # noqa: F811
    page = open_page(browser, study_page, width, scheme)
    get_style_script = "node => getComputedStyle(node)."
    text_color = page.locator("body").evaluate(get_style_script + "color")
    assert (text_color == "rgb(28, 30, 33)") == (scheme == "light")
    assert page.locator("svg text").first.evaluate(get_style_script + "fill") == text_color
    assert page.locator("figure svg").count() == 4
    assert {"UNSEALED", "ABLATION"} <= set(page.locator("#results mark").all_inner_texts())
    assert page.locator(".prose tbody tr").count() == 6
    assert "+    step = 3" in page.locator("ins").all_inner_texts()
    assert "finished" in page.inner_text("#record")
    assert '{"reasoning_effort": "minimal"}' in page.inner_text("#record")
    for section in ("harness", "practice", "traces"):
        assert PRINTABLE_MARKUP in page.inner_text(f"#{section}")
    for expected in ["6 answers: it holds no JSON object", "Probe the next axis.", "print(1 + 1)"]:
        assert expected in page.inner_text("#traces")
    assert "$0.17 + unknown" in page.inner_text("#cost")


def test_markup_in_names_is_escaped(browser, tmp_path):  # noqa: F811
    final_values = {"<img src=x>$^$": [1.0, 2.0], "_</svg>試": [2.0, 4.0]}
    run = create_benchmark_run(tmp_path, final_values, MARKUP, error=MARKUP)
    page = open_page(browser, write_report(run, summarise(run)), 360)
    assert set(final_values) <= set(page.locator("svg text").all_text_contents())
    assert PRINTABLE_MARKUP in page.inner_text("h1")


def test_narrow_viewport_shows_the_verdict_and_primary_columns(browser, study_page):  # noqa: F811
    page = open_page(browser, study_page, 360)
    assert "% less regret" in page.inner_text("h1")
    assert page.locator(".answer strong").all_inner_texts() == [
        "How sure:",
        "Which arm to use:",
        "Optimised:",
    ]
    assert is_in_viewport(page.locator("h1, .answer"), 360, 800)
    assert is_in_viewport(
        page.locator("#results article th", has_text=re.compile("^(mean|difference|finding)")), 360
    )


def test_trace_lists_every_evaluation(browser, tmp_path):  # noqa: F811
    run = create_run(tmp_path, make_plan({"llm": "base"}, instances=2, budget=4))
    three_point_reply = json.dumps({"points": [[0.5] * 8] * 3})
    for instance in (4, 0):
        unusable_calls = [make_call("llm", instance, 4, attempt, "No.") for attempt in (1, 2, 3)]
        run.calls.append([make_call("llm", instance, text=three_point_reply), *unusable_calls])
    ys = [-5.0, None, -3.0, -7.25]
    run.episodes.append([make_episode("llm", 0, ys, optimum=None, maximize=True)])
    page = open_page(browser, write_report(run, summarise(run)), 360)
    assert "UNFINISHED" in page.inner_text("header")
    assert page.locator(".trace > summary").all_inner_texts() == [
        "instance 0 best value 7.25",
        "instance 4 not finished",
    ]
    trace = page.locator(".trace").first
    assert trace.locator(".turn > summary").first.inner_text() == "evaluations 1 to 3 best so far 5.00"
    assert [row.split("\t")[:3] for row in trace.locator("tbody tr").all_inner_texts()] == [
        ["1", "5", "5"],
        ["2", "failed", "5"],
        ["3", "3", "5"],
        ["4", "7.25", "7.25"],
    ]
    assert "a random point stood in" in trace.locator(".turn").last.inner_text()
    assert all("Minimise." in text for text in page.locator(".trace").all_inner_texts())


def test_failed_gate_page_labels_the_last_incumbent_as_candidate(browser, tmp_path):  # noqa: F811
    run = create_run(tmp_path, make_plan({"harness": "harness"}), Study(model=MODEL))
    add_practice(run, ["accepted"], passed=False)
    page = open_page(browser, write_report(run, summarise(run)), 360)
    assert "failed the gate" in page.inner_text("h1")
    practice = page.inner_text("#practice")
    assert practice.index("+    step = 1") < practice.index("\nprogram\n") < practice.index("CANDIDATE")


def test_log_axis_has_ticks_and_coincident_curves_differ_in_style(browser, tmp_path):  # noqa: F811
    run = create_run(tmp_path, make_plan(dict.fromkeys("abc", "classical"), instances=1, budget=2))
    run.episodes.append(
        [make_episode(arm, 0, [90.0, last]) for arm, last in zip("abc", (3.0, 3.0, 9.0), strict=True)]
    )
    curves = open_page(browser, write_report(run, summarise(run))).locator("figure").first
    assert {"5", "10", "20", "50", "regret (log scale)"} <= set(curves.locator("text").all_text_contents())
    highlighted_lines = curves.locator("path[clip-path][style*='stroke-width: 2.4']").all()
    assert ["dasharray" in line.get_attribute("style") for line in highlighted_lines] == [False, True]


def test_page_size_is_bounded_with_long_replies(tmp_path):
    run = create_run(tmp_path, make_plan({"llm": "base"}, instances=1))
    run.episodes.append([make_episode("llm", 0, [1.0])])
    run.calls.append([make_call("llm", instance, text='"' * 10_000) for instance in range(600)])
    page = write_report(run, summarise(run)).read_text(encoding="utf-8")
    assert len(page) < 5_000_000
    assert "leaves out the later" in page
    assert "600 answers" in page


def test_truncated_trace_includes_the_last_evaluation(tmp_path, monkeypatch):
    monkeypatch.setattr("bbo_env.protocols.report.page.traces.MAX_EVALUATION_BYTES", 5_000)
    run = create_run(tmp_path, make_plan({"llm": "base"}, instances=1))
    run.episodes.append([make_episode("llm", 0, [100.0] * 19 + [12.375])])
    run.calls.append([make_call("llm", 0, step) for step in range(1, 21)])
    page = write_report(run, summarise(run)).read_text(encoding="utf-8")
    assert "to 20, without the calls" in page
    assert ">12.375</td>" in page
