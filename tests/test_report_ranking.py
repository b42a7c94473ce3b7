"""The report of a benchmark with several problems, of noise and several goals, and of merged benchmarks."""

import csv
import json

import pytest
from browser_helpers import browser, is_in_viewport, open_page  # noqa: F401
from click.testing import CliRunner
from run_factories import MARKUP, create_multi_problem_run, create_run, make_episode, make_plan

from bbo_env.cli import main
from bbo_env.errors import InputError
from bbo_env.protocols.design.study import Study
from bbo_env.protocols.report import summarise, write_report
from bbo_env.protocols.report.exports.write import write_exports
from bbo_env.protocols.store.records import EpisodeTime, ObjectiveDescription
from bbo_env.space import Factor


def create_ranked_run(directory, scales, problem_count=2, study=None):
    """Create a run in which the regret of an arm is its entry in `scales` times that of the instance."""
    problems = ["quadratic", *(f"coco:bbob-constrained:{number}" for number in range(1, problem_count))]
    regrets = {arm: [scale, 2 * scale, 3 * scale] for arm, scale in scales.items()}
    return create_multi_problem_run(directory, dict.fromkeys(problems, regrets), study=study)


def create_one_episode_run(directory, ys, objective=None, **episode_fields):
    plan = make_plan({"a": "classical"}, ("p",), 1, len(ys))
    run = create_run(directory, plan, objectives={"p": objective or ObjectiveDescription()})
    run.episodes.append([make_episode("a", 0, ys, "p", **episode_fields)])
    return run


def export_evaluations(run, output_directory):
    write_exports(summarise(run), output_directory)
    with (output_directory / "evaluations.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("problem_count", [12, 54])
def test_terminal_report_leads_with_the_ranking_and_fits_in_80_lines(tmp_path, problem_count):
    run = create_ranked_run(tmp_path, {"b": 2, "a": 1, "random": 4}, problem_count)
    run.times.append([EpisodeTime(arm="a", problem="quadratic", instance=0, cpu_seconds=1.5)])
    summary = summarise(run)
    text, data = summary.format_text(), json.loads(json.dumps(summary.as_json(), allow_nan=False))
    assert len(text.splitlines()) <= 76
    assert text.index("Ranking") < text.index("Mean regret by problem")
    assert ("30 more problems" in text) == (problem_count == 54)
    assert data["verdict"].startswith(f"Use a: it ranks first over {problem_count} problems")
    expected = {"arm": "a", "score": 0.25, "low": 0.25, "high": 0.25, "mean_rank": 1, "cpu_seconds": 1.5}
    assert {key: data["ranking"][0][key] for key in expected} == pytest.approx(expected)


def test_study_and_single_problem_have_no_ranking(tmp_path):
    single = create_ranked_run(tmp_path / "single", {"a": 1, "b": 2}, 1)
    study = create_ranked_run(tmp_path / "study", {"a": 1, "b": 2}, study=Study(model={"spec": "openai:m"}))
    assert not any("ranking" in summarise(run).as_json() for run in (single, study))


def test_missing_results_and_excluded_problems_are_named(tmp_path):
    regrets = {"quadratic": {"a": [1, None], "b": [2, 2]}, "bbob:9": {"a": [1, 1], "b": [8, 8]}}
    text = " ".join(summarise(create_multi_problem_run(tmp_path, regrets)).format_text().split())
    assert "without a result has 2 times the largest regret on its problem: on quadratic." in text
    assert "The ranking includes bbob:9" in text
    assert "On the other problems the scores are b 0.800 and a 1.00." in text


def test_noisy_episode_is_reported_by_its_true_values(tmp_path):
    truth = {"true_ys": [5, 3, 1], "true_slacks": [[1], [1], [-1]], "best": 3, "selected_regret": 5}
    summary = summarise(create_one_episode_run(tmp_path, [0, 9, 9], slacks=[[1], [1], [1]], **truth))
    (result,) = summary.problems[0].arms
    assert (result.mean, result.selected_regret, result.violation_share) == (3, 5, 1 / 3)
    assert summary.cells["p"]["a"].curves.tolist() == [[5, 3, 3]]
    assert "Selected is the true regret" in summary.format_text()


def test_several_goals_are_reported_by_hypervolume(tmp_path):
    objective = ObjectiveDescription(goal_names=("cost", "yield"), maximized_goals=("yield",))
    fields = {"goal_values": [[1, -2], [3, -4]], "best_curve": [-1, -3], "best": -3, "scalarized": True}
    run = create_one_episode_run(tmp_path / "run", [7, 8], objective, optimum=-4, scale=4, **fields)
    summary = summarise(run)
    assert summary.cells["p"]["a"].anytime_regrets[0, [0, -1]].tolist() == [0.75, 0.25]
    assert summary.as_json()["notices"]["SCALARISED"].endswith(": a.")
    row = export_evaluations(run, tmp_path / "export")[1]
    assert (row["cost"], row["yield"]) == ("3.0", "4.0")


def test_export_has_settings_and_outcomes_in_the_units_of_the_user(tmp_path):
    limits = ("impurity <= 2", "retention >= 0.9 * baseline")
    objective = ObjectiveDescription(
        factors=(("rate", Factor(low=0.001, high=1, log=True)), ("arm", Factor(values=("=a", "b")))),
        limits=limits,
        constraint_names=limits,
        units={"rate": "mL/min"},
    )
    fields = {"xs": [[-2, 1, 0]], "slacks": [[0.5, -1]], "constraint_bounds": [2, 45], "best": None}
    (row,) = export_evaluations(
        create_one_episode_run(tmp_path / "run", [1], objective, **fields), tmp_path / "out"
    )
    expected = {
        "arm": "a",
        "arm (named)": "'=a",
        "rate [mL/min]": "0.01",
        "impurity": "1.5",
        "retention": "44.0",
    }
    assert {name: row[name] for name in expected} == expected


def test_merged_report_equals_that_of_one_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_ranked_run(tmp_path / "first", {"a": 1, "random": 4})
    create_ranked_run(tmp_path / "second", {"b": 2, "random": 4})
    expected = summarise(create_ranked_run(tmp_path / "all", {"a": 1, "b": 2, "random": 4})).as_json()
    result = CliRunner().invoke(main, ["report", "first", "second", "--json", "--export", "export"])
    data = json.loads(result.stdout)
    assert (data["ranking"], data["episodes"], data["state"]) == (expected["ranking"], 18, "finished")
    assert [path.name for path in tmp_path.rglob("*.html")] == ["merged-report.html"]
    assert (tmp_path / "export" / "figures" / "critical-difference.svg").is_file()
    for path in ("first/manifest.json", "first/ledger.jsonl"):
        assert CliRunner().invoke(main, ["report", "first", "second", "--out", path]).exit_code != 0


def test_conflicting_runs_are_not_merged(tmp_path):
    run = create_ranked_run(tmp_path / "run", {"a": 1})
    plan = run.manifest.design.plan
    other_dimension = create_run(tmp_path / "dimension", plan)
    other_dimension.episodes.append([make_episode("a", 0, [1], xs=[[0.0]])])
    conflicts = {
        "different results of a on instance 0": create_ranked_run(tmp_path / "results", {"a": 2}),
        "the seed is 0 in the first and 1": create_run(
            tmp_path / "seed", plan.model_copy(update={"seed": 1})
        ),
        "the budget of quadratic": create_run(tmp_path / "budget", plan.model_copy(update={"budget": 2})),
        "the dimension of quadratic is 8": other_dimension,
        "is a study": create_run(tmp_path / "study", plan, Study(model={"spec": "openai:m"})),
    }
    for message, other_run in conflicts.items():
        with pytest.raises(InputError, match=message):
            summarise([run, other_run])


def test_page_leads_with_the_ranking_at_phone_width(tmp_path, browser):  # noqa: F811
    run = create_ranked_run(tmp_path, {"a": 1, MARKUP: 2, "random": 4})
    page = open_page(browser, write_report(run, summarise(run)), 390)
    assert page.locator("section").first.get_attribute("id") == "ranking"
    assert page.locator("#ranking svg").count() == 2
    assert is_in_viewport(page.locator("#ranking svg"), 390)
