"""The summary of a run in each state: verdicts, statistics, notices and formatting."""

import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from run_factories import (
    MARKUP,
    MODEL,
    add_practice,
    add_seal,
    create_benchmark_run,
    create_finished_study,
    create_multi_problem_run,
    create_run,
    make_call,
    make_episode,
    make_plan,
)

from bbo_env.policies.specialist.experience import Experience, PracticeTask
from bbo_env.protocols.design.study import ArmComparison, Study
from bbo_env.protocols.report import summarise, write_report
from bbo_env.protocols.report.analysis.signatures import compute_signatures
from bbo_env.protocols.report.parts.formatting import format_estimate, format_number, to_single_line
from bbo_env.protocols.store.records import ObjectiveDescription
from bbo_env.protocols.store.storage import CorruptFileError

LOW_VALUES = [float(n) for n in range(1, 11)]
HIGH_VALUES = [float(3 * n) for n in range(1, 11)]
STUDY_ROLES = {"harness": "harness", "llm": "base"}


def render_text_and_json(run):
    """Return the terminal text with line wrapping removed, and the round-tripped JSON."""
    summary = summarise(run)
    text = summary.format_text()
    assert max(map(len, text.splitlines())) <= 110
    assert text.replace("\n", "").isprintable()
    return " ".join(text.split()), json.loads(json.dumps(summary.as_json(), allow_nan=False))


def render_html(run):
    """Write the report and return its HTML."""
    return write_report(run, summarise(run)).read_text(encoding="utf-8")


def test_verdict_recommends_the_arm_with_a_significant_advantage(tmp_path):
    text, data = render_text_and_json(create_benchmark_run(tmp_path, {"a": LOW_VALUES, "b": HIGH_VALUES}))
    (comparison,) = data["comparisons"]
    assert (comparison["difference"], comparison["wins"], comparison["finding"]) == (-11, 10, "better")
    assert comparison["wilcoxon"]["p"] == comparison["holm"] == 2 / 2**10
    assert comparison["interval"]["low"] < -11 < comparison["interval"]["high"] < 0
    assert "a 5.50 ± 1.88 10" in text
    assert data["verdict"] == (
        "Use a: it leads the runner-up, b, on quadratic, with 67% less regret (5.50 against 16.5)."
    )
    assert (
        data["answer"]["How sure"] == "a won 10 of 10 instances. The margin is clear (corrected p: 0.0020)."
    )
    assert "quadratic, in 8 dimensions" in data["answer"]["Optimised"]
    assert "TOO FEW" not in text


def test_best_arm_is_compared_with_the_runner_up(tmp_path):
    close = [y + 0.1 + (-1) ** index for index, y in enumerate(LOW_VALUES)]
    run = create_benchmark_run(tmp_path, {"first": HIGH_VALUES, "close": close, "best": LOW_VALUES})
    _, data = render_text_and_json(run)
    (comparison,) = data["leads"]
    assert (comparison["arm"], comparison["against"]) == ("best", "close")
    assert comparison["difference"] == pytest.approx(-0.1)
    assert data["verdict"].startswith("No clear winner: the results do not separate best from close")
    assert "could be chance" in data["answer"]["How sure"]


def test_runner_up_comparison_is_independent_of_arm_order(tmp_path):
    forward_run = create_benchmark_run(tmp_path / "ab", {"a": LOW_VALUES, "b": HIGH_VALUES})
    reversed_run = create_benchmark_run(tmp_path / "ba", {"b": HIGH_VALUES, "a": LOW_VALUES})
    first, second = (render_text_and_json(run)[1]["leads"][0] for run in (forward_run, reversed_run))
    assert first.pop("interval") == pytest.approx(second.pop("interval"))
    assert first == second


@pytest.mark.parametrize(("problem_count", "required_count"), [(1, 6), (2, 7), (4, 8)])
def test_required_instance_count_is_the_minimum_for_significance(tmp_path, problem_count, required_count):
    for instance_count in (required_count - 1, required_count):
        names = ["quadratic", "bbob:1", "bbob:2", "bbob:3"][:problem_count]
        final_values = {
            name: {"a": LOW_VALUES[:instance_count], "b": HIGH_VALUES[:instance_count]} for name in names
        }
        run = create_multi_problem_run(tmp_path / str(instance_count), final_values)
        text, data = render_text_and_json(run)
        scope = "no test" if problem_count == 1 else "no test on a single problem"
        assert (
            f"{scope} can succeed, however large the difference. That takes at least {required_count} "
            in text
        ) == (instance_count < required_count)
        assert data["verdict"].startswith("Use a") == (instance_count == required_count)


def test_constant_differences_on_five_instances_are_inconclusive(tmp_path):
    run = create_benchmark_run(tmp_path, {"a": LOW_VALUES[:5], "b": LOW_VALUES[1:6]})
    _, data = render_text_and_json(run)
    assert (data["comparisons"][0]["holm"], data["comparisons"][0]["finding"]) == (1 / 16, "inconclusive")


def test_study_verdict_lists_harness_losses_before_wins(tmp_path):
    worst = [10 * y for y in HIGH_VALUES]
    final_values = {
        "quadratic": {"harness": LOW_VALUES, "llm": HIGH_VALUES, "gp": worst},
        "bbob:12": {"harness": HIGH_VALUES, "llm": LOW_VALUES, "gp": worst},
        "bbob:15": {"gp": LOW_VALUES},
    }
    run = create_multi_problem_run(tmp_path, final_values, STUDY_ROLES, Study(model=MODEL))
    text, data = render_text_and_json(run)
    assert data["verdict"].startswith(
        "The model with the sealed text (harness) lost to the model alone (llm) on bbob:12, with 200% more "
        "regret (16.5 against 5.50); it beat it on quadratic"
    )
    assert "Not run here: harness and llm. The study calls a model only on quadratic and bbob:12" in text


def test_null_result_is_not_reported_as_equivalence(tmp_path):
    run = create_benchmark_run(tmp_path, {"a": LOW_VALUES, "b": LOW_VALUES[::-1]})
    text, data = render_text_and_json(run)
    assert data["comparisons"][0]["finding"] == "none detected"
    assert not re.search("equal|equivalent|same|as good", text)


def test_interval_excluding_zero_without_significance_is_inconclusive(tmp_path):
    run = create_benchmark_run(tmp_path, {"a": LOW_VALUES[:3], "b": HIGH_VALUES[:3]})
    _, data = render_text_and_json(run)
    assert data["comparisons"][0]["interval"]["high"] < 0
    assert data["comparisons"][0]["finding"] == "inconclusive"


def test_holm_correction_applies_within_each_family(tmp_path):
    declared = [ArmComparison(arm="a", against=arm, family=family) for arm, family in ["bx", "cy", "dx"]]
    final_values = {"a": LOW_VALUES, "b": HIGH_VALUES, "c": HIGH_VALUES, "d": LOW_VALUES}
    run = create_benchmark_run(tmp_path, final_values, plan_overrides={"comparisons": declared})
    _, data = render_text_and_json(run)
    assert [comparison["holm"] for comparison in data["comparisons"]] == [4 / 2**10, 2 / 2**10, None]


@pytest.mark.parametrize(
    ("final_values", "overrides", "reason"),
    [
        ({"a": [1.0], "b": [2.0]}, {}, "one pair"),
        ({"a": LOW_VALUES, "b": LOW_VALUES}, {}, "all pairs tied"),
        ({"a": LOW_VALUES, "b": HIGH_VALUES}, {"resampled": True}, "resamples"),
    ],
)
def test_untestable_comparison_has_no_interval_or_p_value(tmp_path, final_values, overrides, reason):
    run = create_benchmark_run(tmp_path, final_values, **overrides)
    text, data = render_text_and_json(run)
    (comparison,) = data["comparisons"]
    assert (comparison["interval"], comparison["wilcoxon"], comparison["holm"]) == (None, None, None)
    assert comparison["untested"] == reason
    assert f"no test: {reason}" in text
    assert ("±" in render_html(run)) == (reason == "all pairs tied")


def test_shared_context_omits_p_values_only_for_model_arms(tmp_path):
    final_values = {"a": LOW_VALUES, "llm": HIGH_VALUES, "b": HIGH_VALUES}
    _, data = render_text_and_json(
        create_benchmark_run(
            tmp_path, final_values, roles={"llm": "base"}, plan_overrides={"shared_context": True}
        )
    )
    assert [comparison["holm"] for comparison in data["comparisons"]] == [None, 2 / 2**10]
    assert data["comparisons"][0]["wilcoxon"] is None


def test_maximized_best_values_keep_their_original_sign(tmp_path):
    final_values = {"a": [-y for y in HIGH_VALUES], "b": [-y for y in LOW_VALUES]}
    run = create_benchmark_run(tmp_path, final_values, "f.py:make", optimum=None, maximize=True)
    text, data = render_text_and_json(run)
    assert [(arm["arm"], arm["mean"]) for arm in data["problems"][0]["arms"]] == [("a", 16.5), ("b", 5.5)]
    assert (data["comparisons"][0]["difference"], data["comparisons"][0]["finding"]) == (11, "better")
    assert "best value, higher is better" in text


def test_unscored_episode_is_reported_and_counts_as_a_loss(tmp_path):
    run = create_benchmark_run(tmp_path, {"a": [*LOW_VALUES[:9], None], "b": HIGH_VALUES})
    text, data = render_text_and_json(run)
    (comparison,) = data["comparisons"]
    assert (
        comparison["pairs"],
        comparison["unscored"],
        comparison["wins"],
        comparison["losses"],
        comparison["holm"],
    ) == (10, 1, 9, 1, None)
    assert "1 WITHOUT RESULT" in text
    assert data["choice"] == "b"


def test_single_arm_verdict_counts_unscored_episodes(tmp_path):
    _, data = render_text_and_json(create_benchmark_run(tmp_path, {"a": [1.0, None, None]}))
    assert data["verdict"] == "a is the only arm, with no result in 2 of 3 episodes on quadratic."


def test_ranking_has_no_survivorship_bias(tmp_path):
    """`biased` has the better mean over its scored episodes, but loses both fully scored pairs."""
    final_values = {
        "biased": [1.0, 11.0, 11.0, None],
        "partial": [None, 10.0, 10.0, 10.0],
        "complete": [50.0] * 4,
    }
    run = create_benchmark_run(tmp_path, final_values)
    text, data = render_text_and_json(run)
    arms = data["problems"][0]["arms"]
    assert [(arm["arm"], arm["mean"]) for arm in arms] == [
        ("complete", 50),
        ("partial", None),
        ("biased", None),
    ]
    assert {(comparison["difference"], comparison["interval"]) for comparison in data["comparisons"]} == {
        (None, None)
    }
    assert "with 1 more episode with a result" in data["verdict"]
    assert "1 WITHOUT RESULT, the others average 10.0" in text


def test_result_table_lists_errors_early_stops_and_random_fallbacks(tmp_path):
    long_name = "text:" + "subdir/" * 40
    run = create_run(tmp_path, make_plan({long_name: "unsealed", "b": "classical"}, instances=1))
    run.episodes.append(
        [
            make_episode(long_name, 0, HIGH_VALUES, counters={"random_steps": 2}),
            make_episode("b", 0, [5.0], error=f"Boom {MARKUP}\r\x9b\u202e", stopped_early=True),
        ]
    )
    text, _ = render_text_and_json(run)
    for expected in ["20.0% random steps", "1 FAILED, 1 stopped early", "Boom <script>", "[UNSEALED]"]:
        assert expected in text


@pytest.mark.parametrize("problem", ["rastrigin", "bbob:9", "bbob:19", "bbob:20"])
def test_excluded_problem_gives_no_verdict(tmp_path, problem):
    run = create_benchmark_run(tmp_path, {"a": LOW_VALUES, "b": HIGH_VALUES}, problem)
    text, data = render_text_and_json(run)
    assert data["verdict"].startswith("No verdict")
    assert "Stands apart" in text


TABLE_EPISODE_FIELDS = {"baseline": -10.0, "worst": -8.0, "scale": 8.0, "maximize": True, "resampled": True}


@pytest.mark.parametrize("deployed_counts", [False, True])
def test_scorecard_matches_hand_computed_values(tmp_path, deployed_counts):
    """Maximisation with baseline 10 and range [8, 16]: four infeasible points, five of 9, then 14."""
    study = Study(model=MODEL, practice={"problems": "table:t.toml"})
    run = create_run(tmp_path, make_plan({"a": "champion"}, ("table:t.toml",), 1), study)
    add_practice(run, ["accepted"], passed=True)
    ys, slacks = [-20.0] * 4 + [-9.0] * 5 + [-14.0] * 11, [[-1.0]] * 4 + [[0.0]] * 16
    episode_fields = TABLE_EPISODE_FIELDS | {
        "best": -14.0,
        "slacks": slacks,
        "deployed_counts": deployed_counts,
    }
    run.episodes.append([make_episode("a", 0, ys, "table:t.toml", -16.0, **episode_fields)])
    text, data = render_text_and_json(run)
    early_gain = 2 if deployed_counts else 1
    assert data["problems"][0]["arms"][0]["scorecard"] == {
        "regret_at": {"5": 1 - early_gain / 8, "10": 2 / 8, "15": 2 / 8, "20": 2 / 8},
        "lift": 0.4,
        "violation_share": 0.2,
        "feasible_auc": pytest.approx((4 * 2 + 5 * early_gain + 11 * 6) / 8 / 20),
    }
    assert "Practice and gate share" in text
    assert ("EARLIER SCORING" in text) != deployed_counts


def test_arm_that_always_violates_constraints_does_not_rank_first(tmp_path):
    """Neither arm improves on the baseline, and only the lift shows that `compliant` is worse than it."""
    plan = make_plan({"violator": "classical", "compliant": "classical"}, ("table:t.toml",), 1, 1)
    objective = ObjectiveDescription(name="yield", limits=("purity >= 0.5",))
    run = create_run(tmp_path, plan, objectives={"table:t.toml": objective})
    episode_fields = TABLE_EPISODE_FIELDS | {"best": -10.0, "deployed_counts": True}
    run.episodes.append(
        [
            make_episode(arm, 0, [y], "table:t.toml", -16.0, slacks=[[slack]], **episode_fields)
            for arm, y, slack in [("violator", -20.0, -1.0), ("compliant", -9.0, 1.0)]
        ]
    )
    text, data = render_text_and_json(run)
    lifts = [(arm["arm"], arm["scorecard"]["lift"]) for arm in data["problems"][0]["arms"]]
    assert lifts == [("compliant", -0.1), ("violator", 0)]
    assert "Maximise yield, subject to purity >= 0.5, on the test rows of table:t.toml" in text
    assert "has yield at 10." in text
    assert data["verdict"].endswith("ties with violator on table:t.toml. compliant broke fewer limits.")
    assert "compliant never improved on the deployed row" in data["answer"]["Take care"]
    assert text.index("lower is better") < text.index("higher is better") < text.index(" lift ")


def test_trajectory_signatures_match_hand_computed_values():
    xs, ys = np.array([[0.0, 0], [3, 4], [0, 1], [0, 4]]), np.array([5.0, 9, 2, 2])
    steps = np.array([5, 18**0.5, 3])
    assert compute_signatures(xs, ys) == pytest.approx(
        (steps.mean(), steps.std() / steps.mean(), 1 / 3, 3, 1)
    )


def test_exact_solves_are_counted(tmp_path):
    run = create_benchmark_run(tmp_path, {"a": [0.0, 1e-4, 0.1]})
    assert render_text_and_json(run)[1]["problems"][0]["arms"][0]["exact_solves"] == 2
    assert "a 2/3" in render_html(run)


def test_unknown_cost_is_not_reported_as_zero(tmp_path):
    run = create_run(tmp_path, make_plan(STUDY_ROLES))
    run.calls.append([make_call("llm", 0, usage=None), make_call("harness", 0, dollars=0.001)])
    text, data = render_text_and_json(run)
    assert "llm 1 unknown unknown unknown" in text
    assert "under $0.01 + unknown" in text
    assert [comparison["dollars"] for comparison in data["spending"]] == [0.001, None, 0.001]


def test_study_state_follows_its_stored_stages(tmp_path):
    run = create_run(tmp_path, make_plan(STUDY_ROLES, instances=2), Study(model=MODEL), replay="demo")
    steps = [
        ("unsealed", lambda: None),
        ("unsealed", lambda: add_practice(run, ["accepted"], passed=True)),
        ("sealed", lambda: add_seal(run, "Probe.")),
        (
            "unfinished",
            lambda: run.episodes.append([make_episode(arm, 0, LOW_VALUES) for arm in STUDY_ROLES]),
        ),
        ("finished", lambda: run.episodes.append([make_episode(arm, 1, LOW_VALUES) for arm in STUDY_ROLES])),
    ]
    for state, step in steps:
        step()
        text, data = render_text_and_json(run)
        assert data["state"] == state
        assert "replies are recorded" in text
        assert data["verdict"] in render_html(run)


def test_failed_gate_without_valid_challengers_gives_both_notices(tmp_path):
    run = create_run(tmp_path, make_plan(STUDY_ROLES), Study(model=MODEL))
    add_practice(run, ["no program"] * 10, passed=False)
    text, data = render_text_and_json(run)
    assert "0 accepted, 10 no program" in text
    assert "Gate FAILED" in text
    assert list(data["notices"]) == ["CANDIDATE", "NOTHING LEARNED"]
    assert "<title>CANDIDATE" in render_html(run)


def test_specialist_report_omits_model_and_harness_sections(tmp_path):
    study = Study(practice={"goal": "specialist"})
    run = create_run(tmp_path, make_plan({"champion": "champion", "default": "classical"}, budget=1), study)
    task = PracticeTask(name="first", xs=[[]] * 3, ys=[1.0, 2.0, None], limited=[[]] * 3)
    run.experience.write(Experience(factors=(), limits=(), tasks=(task,)))
    add_practice(run, [], passed=True)
    add_seal(run, "")
    run.episodes.append(
        [
            make_episode(arm, instance, [ys[instance]])
            for instance in range(10)
            for arm, ys in [("champion", LOW_VALUES), ("default", HIGH_VALUES)]
        ]
    )
    text, data = render_text_and_json(run)
    assert data["verdict"].startswith(
        "The specialist (champion) beat the general optimiser (default) on quadratic"
    )
    assert data["answer"]["Which arm to use"].startswith("Use champion")
    assert "Experience: 3 evaluations on 1 practice task." in text
    assert data["notices"] == {}
    assert not re.search("harness|sealed text|Sealed model|0 of 0", text + render_html(run), re.IGNORECASE)


def test_derived_seal_report_names_the_parent_and_omits_practice(tmp_path):
    run = create_run(tmp_path, make_plan(STUDY_ROLES), Study(model=MODEL), parent="ab" * 32)
    add_seal(run, "Probe each axis.")
    text, _ = render_text_and_json(run)
    assert "Practice:" not in text
    assert f"Derived from seal {'ab' * 32}" in text
    assert "Probe each axis." in render_html(run)


def test_finished_study_is_flagged_only_after_modification(tmp_path):
    run = create_finished_study(tmp_path)
    text, data = render_text_and_json(run)
    assert "(harness) beat the model alone (llm) on quadratic, with" in data["verdict"]
    assert text.index(data["verdict"]) < text.index("Seal:")
    assert "hint [UNSEALED]" in text
    assert "half [ABLATION]" in text
    assert "ALTERED" not in text
    run.episodes.path.write_bytes(b"".join(list(run.episodes.iter_lines())[1:]))
    assert "ALTERED" in render_text_and_json(run)[1]["notices"]


@pytest.mark.parametrize("overrides", [{"problem": "other"}, {"xs": [[1.0], [1.0, 2.0]]}, {"scale": -1.0}])
def test_invalid_episode_raises_with_its_line_number(tmp_path, overrides):
    run = create_run(tmp_path, make_plan({"a": "classical"}))
    run.episodes.append([make_episode("a", 0, [1.0, 2.0], **overrides)])
    with pytest.raises(CorruptFileError, match="line 1"):
        summarise(run)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.tuples(*[st.none() | st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1))
def test_report_renders_for_arbitrary_finite_values(tmp_path_factory, pairs):
    final_values = dict(zip("ab", zip(*pairs, strict=True), strict=True))
    run = create_benchmark_run(tmp_path_factory.mktemp("run"), final_values)
    (comparison,) = render_text_and_json(run)[1]["comparisons"]
    assert comparison["wins"] + comparison["losses"] + comparison["ties"] == len(pairs)
    assert "</html>" in render_html(run)


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e300, 1e300), st.floats(0, 1e300), st.text(st.characters()))
def test_formatters_preserve_values_and_escape_control_characters(value, margin, text):
    assert float(format_number(value).replace(",", "")) == pytest.approx(value, rel=0.006, abs=0)
    parsed = [float(part.replace(",", "")) for part in format_estimate(value, margin).split(" ± ")]
    assert parsed == pytest.approx([value, margin], abs=0.006 * max(abs(value), margin))
    assert not re.search(r"[\x00-\x1f\x7f-\x9f\u202e]", to_single_line(text))
