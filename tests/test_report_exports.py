"""The `--export` and `--public` options of `bbo report`."""

import csv
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from run_factories import create_benchmark_run, create_run, make_episode, make_plan

from bbo_env.cli import main
from bbo_env.protocols.folder import RunFolder

SPEC = """table = "secret_runs.csv"
maximize = "secret_yield"
constraints = ["secret_purity >= 0.4321"]
factors = ["secret_heat", "secret_solvent"]
"""
POLICY_SOURCE = "def optimize(f, dim, budget, lower, upper):\n    f(lower)\n    raise ValueError('secret')\n"


def run_cli(*arguments, exit_code=0):
    """Invoke `bbo` with `arguments`, assert its exit code, and return the result."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def read_csv_rows(path):
    """Read a CSV file as a list of dictionaries."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    """Run every test in an empty temporary directory."""
    monkeypatch.chdir(tmp_path)


def create_table_run(directory, *extra_problems, has_baseline=True):
    """Write a table and its spec to `directory`, and run a benchmark on it.

    Heat increases from 7000 to 7430, and yield linearly with it from 5000 to 5430. Every third row is
    infeasible. With `has_baseline`, row 21 is the baseline.
    """
    lines = ["secret_heat,secret_solvent,secret_yield,secret_purity,live"]
    lines += [f"{7000 + 10 * n},secret_{n % 2},{5000 + 10 * n},{n % 3},{n == 20}" for n in range(44)]
    (directory / "secret_runs.csv").write_text("\n".join(lines))
    (directory / "secret.toml").write_text(SPEC + ('baseline = "live"' if has_baseline else ""))
    (directory / "secret.py").write_text(POLICY_SOURCE)
    problems = [f"-f{name}" for name in ("table:secret.toml", *extra_problems)]
    run_cli("bench", "-prandom", "-pprogram:secret.py", *problems, "--instances=4", "--budget=7", "--out=run")
    return RunFolder(directory / "run")


def load_iohprofiler_runs(path):
    """Load the IOHprofiler logs under `path`, grouped by problem, arm and instance."""
    iohinspector = pytest.importorskip("iohinspector")
    manager = iohinspector.DataManager()
    manager.add_folder(str(path))
    frame = manager.load(monotonic=False, include_meta_data=True).to_pandas()
    return frame.groupby(["function_name", "algorithm_name", "instance"])


def test_iohinspector_reads_the_reported_regrets(tmp_path):
    run = create_table_run(tmp_path, "quadratic", "bbob:12")
    run_cli("report", "run", "--export", "out")
    runs = load_iohprofiler_runs(tmp_path / "out" / "iohprofiler")
    expected_regrets = {
        (record.problem, record.arm, record.instance // 4 + 1): record.regret for record in run.episodes
    }
    assert len(expected_regrets) == 24
    assert runs["raw_y"].min().to_dict() == pytest.approx(expected_regrets, rel=1e-12)
    assert runs["best_y"].first().to_dict() == expected_regrets


def test_exports_keep_the_original_sign_and_every_episode(tmp_path):
    run = create_run(tmp_path / "run", make_plan({"a": "classical"}, ("f.py:make",), 2))
    episode_fields = {"problem": "f.py:make", "optimum": None, "maximize": True}
    run.episodes.append(
        [
            make_episode("a", 0, [-3.0, None, -5.0], **episode_fields),
            make_episode("a", 1, [], error="x", **episode_fields),
        ]
    )
    run_cli("report", "run", "--export", "out")
    assert [row["best"] for row in read_csv_rows(tmp_path / "out/episodes.csv")] == ["5.0", ""]
    assert [row["y"] for row in read_csv_rows(tmp_path / "out/evaluations.csv")] == ["3.0", "", "5.0"]
    assert load_iohprofiler_runs(tmp_path / "out/iohprofiler")["raw_y"].max().tolist() == [5.0, -np.inf]


def test_names_are_escaped_in_every_export_format(tmp_path):
    final_values = {"=1+1": [1.0, 2.0], r"../<b>|\input{x}_%": [2.0, 5.0]}
    create_benchmark_run(tmp_path / "run", final_values, "@sum", roles={"=1+1": "unsealed"}, error="\t-2+3")
    printed = json.loads(run_cli("report", "run", "--json", "--export", "out").stdout)
    output_directory = tmp_path / "out"
    assert json.loads((output_directory / "summary.json").read_text()) == printed
    first = read_csv_rows(output_directory / "episodes.csv")[0]
    assert [first[name] for name in ("arm", "mark", "problem", "error")] == [
        "'=1+1",
        "UNSEALED",
        "'@sum",
        "'-2+3",
    ]
    assert read_csv_rows(output_directory / "comparisons.csv")[0]["difference"] == "-2.0"
    assert read_csv_rows(output_directory / "results.csv")[0]["mean"] == "1.5"
    assert r"../&lt;b>\|\\input{x}\_%" in (output_directory / "results.md").read_text(encoding="utf-8")
    assert r"\textbackslash{}input\{x\}\_\%" in (output_directory / "results.tex").read_text(encoding="utf-8")
    figures = [
        " ".join(ElementTree.parse(path).getroot().itertext())
        for path in output_directory.glob("figures/*.svg")
    ]
    assert ["=1+1 [UNSEALED]" in text for text in figures] == [True, True]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "run"]


@pytest.mark.parametrize("has_baseline", [True, False])
def test_public_export_contains_no_original_name_or_value(tmp_path, has_baseline):
    run = create_table_run(tmp_path, has_baseline=has_baseline)
    run_cli("report", "run", "--public", "public")
    public_directory = tmp_path / "public"
    exported_text = " ".join(f"{path.name} {path.read_text()}" for path in public_directory.iterdir())
    assert not re.search(r"secret|live|\d{4}", exported_text)
    assert str(tmp_path) not in exported_text
    assert all(word in exported_text for word in ("renamed", "normalised", "rounded"))
    assert (
        read_csv_rows(public_directory / "problems.csv")[0]["candidates_rounded"] == "20"
    )  # only the development rows
    assert {row["arm"] for row in read_csv_rows(public_directory / "scorecard.csv")} == {
        "random",
        "classical 2",
    }
    point, first = read_csv_rows(public_directory / "evaluations.csv")[0], next(iter(run.episodes))
    assert float(point["factor_1"]) == round((first.xs[0][0] - (7200 if has_baseline else 7215)) / 430, 3)
    assert point["outcome_change"] == (str(round(-first.ys[0] / 5200 - 1, 3)) if has_baseline else "")


def test_public_export_rejects_a_modified_spec(tmp_path):
    create_table_run(tmp_path)
    (tmp_path / "secret.toml").write_text(SPEC)
    assert "has changed" in run_cli("report", "run", "--public", "public", exit_code=2).stderr
    assert not (tmp_path / "public").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["./missing.x"], "does not exist"),
        (["."], "not a run folder"),
        (["run", "--export", "run"], "not an empty directory"),
        (["run", "--public", "run/manifest.json"], "not an empty directory"),
        (["run", "--public", "out"], "for results on tables"),
        (["run", "--public", "out", "--export", "out/all"], "separate directories"),
    ],
)
def test_invalid_arguments_exit_with_an_error_message(tmp_path, arguments, message):
    create_benchmark_run(tmp_path / "run", {"a": [None]})
    assert message in run_cli("report", *arguments, exit_code=2).stderr


def test_packaged_run_directory_is_not_modified(tmp_path, monkeypatch):
    recorded_directory = tmp_path / "recorded"
    create_benchmark_run(recorded_directory / "demo", {"a": [1.0]})
    for module in ("policies.seals", "protocols.report.page.write"):
        monkeypatch.setattr(f"bbo_env.{module}.RECORDED_DIRECTORY", recorded_directory)
    run_cli("report", "demo")
    assert (tmp_path / "demo-report.html").is_file()
    assert sorted(path.name for path in (recorded_directory / "demo").iterdir()) == [
        "episodes.jsonl",
        "manifest.json",
    ]


def test_table_report_describes_the_goal_after_the_spec_is_deleted(tmp_path):
    create_table_run(tmp_path)
    (tmp_path / "secret.toml").unlink()
    optimised = json.loads(run_cli("report", "run", "--json").stdout)["answer"]["Optimised"]
    assert "Maximise secret_yield, subject to secret_purity >= 0.4321, on" in optimised
    assert "has secret_yield at 5200." in optimised
