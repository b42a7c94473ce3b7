"""The five stages through the command line, against a loopback server."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from loopback import KEY, MODELS, Loopback, Response, make_openai_body
from scripted import (
    SMALL_STUDY,
    STRATEGY_TABLE,
    STRATEGY_TEXT,
    detect_stage,
    make_code_reply,
    make_distill_reply,
    make_scripted_model,
    read_json_lines,
    run_cli,
    write_study,
)

from bbo_env.policies import minimize
from bbo_env.policies.sandbox.interpreter import load_packaged_program
from bbo_env.problems import make_problem
from bbo_env.protocols.design.planning import ABLATIONS
from bbo_env.protocols.design.study import read_study
from bbo_env.protocols.folder import RunFolder

pytestmark = pytest.mark.usefixtures("working_directory")

TEST_FAMILIES = ("quadratic", "Rastrigin", "Gallagher", "cigar", "BBOB", "rugged", "funnel")
WEAK_PROGRAM = load_packaged_program("random_search").replace("    for", "    f([0.0] * dim)\n    for")


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """The `directory` of a finished study, and the `calls` that the server received."""
    directory = tmp_path_factory.mktemp("finished")
    with Loopback(make_scripted_model()) as server:
        run_cli("run", write_study(name=directory / "study.toml"), "--out", directory / "run")
    return SimpleNamespace(directory=directory / "run", calls=server.calls)


@pytest.fixture
def run_copy(finished_run, working_directory):
    """A copy of the finished run directory, which a test may modify."""
    return shutil.copytree(finished_run.directory, working_directory / "run")


@pytest.mark.parametrize("spec", MODELS)
def test_study_completes_with_each_sdk_and_rerun_makes_no_calls(spec):
    with Loopback(make_scripted_model()) as server:
        result = run_cli("run", write_study(spec=spec), "--out", "run")
        call_count = len(server.calls)
        run_cli("run", "study.toml", "--out", "run")
    assert len(server.preflight_calls) == 1
    assert (
        call_count
        == len(server.calls)
        == len(read_json_lines("run/calls.jsonl")) - 1
        == 2 + 1 + 2 * 2 * 3 * 6
    )
    assert "harness" in result.stdout
    assert "Model calls: about 75" in result.stderr
    assert Path("run/harness.txt").read_text() == STRATEGY_TEXT + "\n"
    assert [entry["event"] for entry in read_json_lines("run/ledger.jsonl")] == ["started", "finished"]
    assert not any(KEY in path.read_text() for path in Path("run").iterdir())
    assert "24 episodes, 24 of them" in run_cli("verify", "run").stdout


def test_stage_commands_produce_same_seal_as_run_command(finished_run):
    with Loopback(make_scripted_model()):
        run_cli("practice", write_study(), "--out", "run")
        for stage, expected_message in [
            ("distill", "bbo gate"),
            ("seal", "bbo gate"),
            ("evaluate", "not sealed"),
        ]:
            assert expected_message in run_cli(stage, "run", exit_code=2).stderr
        run_cli("gate", "run")
        assert run_cli("distill", "run").stdout.strip() == STRATEGY_TEXT
        assert "distilled once" in run_cli("distill", "run", exit_code=2).stderr
        sha256 = run_cli("seal", "run").stdout.strip()
        run_cli("evaluate", "run")
    run_cli("verify", finished_run.directory / "seal.json", "--expect", sha256)
    assert read_json_lines("run/episodes.jsonl") == read_json_lines(finished_run.directory / "episodes.jsonl")
    assert "not the expected" in run_cli("verify", "run", "--expect", "0" * 64, exit_code=1).stderr


def test_base_and_harness_requests_differ_only_in_strategy_text(finished_run):
    calls = [call for call in finished_run.calls if "(none yet)" in call.prompt]
    bodies = {json.dumps(call.body).replace(json.dumps(f"\n\n{STRATEGY_TEXT}")[1:-1], "") for call in calls}
    assert len(calls) == 12  # identical prompts are still sent once for each episode
    assert sum(STRATEGY_TEXT in call.system for call in calls) == 6
    assert len(bodies) == 1


def test_requests_do_not_leak_family_names_or_optima(finished_run):
    run_directory, calls = finished_run.directory, finished_run.calls
    assert not any(word.lower() in (c.system + c.prompt).lower() for word in TEST_FAMILIES for c in calls)
    optima = {
        f"{line['optimum']:.6g}"
        for line in read_json_lines(run_directory / "episodes.jsonl")
        if line["optimum"]
    }
    requests = [
        c["key"] + c["system"] + c["prompt"] for c in read_json_lines(run_directory / "calls.jsonl")[4:]
    ]
    assert len(optima) == 3
    assert len(requests) == 72
    for word in [
        "quadratic",
        "bbob",
        "rastrigin",
        "optimum",
        "regret",
        *(f"= {value}\n" for value in optima),
    ]:
        assert not any(word in request.lower() for request in requests)


@pytest.mark.parametrize(
    ("reply", "verdict"), [("Only prose.", "no program"), (make_code_reply(WEAK_PROGRAM), "accepted")]
)
def test_failed_gate_blocks_later_stages(reply, verdict):
    with Loopback(make_scripted_model(practice=reply)) as server:
        study = write_study(SMALL_STUDY.replace("[gate]", "[gate]\nratio = 0.1"))
        assert verdict in run_cli("run", study, "--out", "run", exit_code=4).stdout
        for stage in ("gate", "distill", "seal", "evaluate"):
            assert "candidate" in run_cli(stage, "run", exit_code=4).stderr
    assert {detect_stage(call.system) for call in server.calls} == {"practice"}
    assert not Path("run/seal.json").exists()
    assert "candidate" in run_cli("verify", "run").stdout


def test_practice_records_verdicts_and_includes_errors_in_next_prompt():
    valid_program = load_packaged_program("coordinate")
    worse_program = "def optimize(f, dim, budget, lower, upper):\n    f(lower)"
    invalid_program, tied_program = f"import numpy\n{valid_program}", valid_program + "# a tie"
    programs = [invalid_program, valid_program, valid_program, worse_program, tied_program]
    replies = map(make_code_reply, programs)
    with Loopback(make_scripted_model(practice=lambda *_: next(replies))) as server:
        run_cli("practice", write_study(SMALL_STUDY.replace("rounds = 2", "rounds = 5")), "--out", "run")
    verdicts = [line["verdict"] for line in read_json_lines("run/practice.jsonl")]
    assert verdicts == ["invalid", "accepted", "unchanged", "rejected", "rejected"]
    assert "No module named 'numpy'" in server.calls[1].prompt


def make_truncated_response(*_):
    body = make_openai_body(make_distill_reply())
    body["choices"][0]["finish_reason"] = "length"
    return Response(body)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (make_truncated_response, "cut off"),
        (make_distill_reply("you go " * 300), "600 words"),
        (make_distill_reply("You face a convex bowl."), "bowl, convex"),
        (make_distill_reply(table=STRATEGY_TABLE[:5]), "5 rows"),
    ],
)
def test_invalid_distillation_is_retried_and_not_sealed(reply, reason):
    with Loopback(make_scripted_model(distill=reply)) as server:
        for _ in range(2):
            assert reason in run_cli("run", write_study(), "--out", "run", exit_code=1).stderr
    assert len(server.calls) == 2 + 3
    assert reason in server.calls[-1].prompt
    assert not Path("run/seal.json").exists()


@pytest.mark.parametrize(
    "name",
    [
        "harness.txt",
        "seal.json",
        "episodes.jsonl",
        "practice.jsonl",
        "gate.json",
        "calls.jsonl",
        "ledger.jsonl",
    ],
)
def test_verify_reports_file_and_line_of_flipped_bit(run_copy, name):
    original = (run_copy / name).read_bytes()
    for offset in range(0, len(original) - 1, len(original) // 12):
        changed = bytearray(original)
        changed[offset] ^= 1
        (run_copy / name).write_bytes(changed)
        message = run_cli("verify", run_copy, exit_code=1).stderr
        assert name in message
        if name.endswith("jsonl"):
            assert f"line {original[:offset].count(10) + 1}," in message


def test_verify_detects_modified_episode_with_valid_checksum(run_copy):
    journal = RunFolder(run_copy).episodes
    episodes = list(journal)
    episodes[5] = episodes[5].model_copy(update={"regret": 0.001})
    journal.path.unlink()
    journal.append(episodes)
    assert "line 6 (harness, quadratic, 7) does not match" in run_cli("verify", run_copy, exit_code=1).stderr


def test_evaluate_rejects_modified_harness_text(run_copy):
    (run_copy / "harness.txt").write_text("You do better.\n")
    assert "harness.txt" in run_cli("evaluate", run_copy, exit_code=2).stderr


def replace_in_file(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("manifest.json", '"ratio": 1.25', '"ratio": 9.0'),
        ("gate.json", "1.25 times", "0.25 times"),
        ("distillation.json", "principle 1", "another"),
        ("harness.txt", "centre", "corner"),
        ("ledger.jsonl", "\n", ""),
    ],
)
def test_report_names_modified_file(run_copy, name, old, new):
    replace_in_file(run_copy / name, old, new)
    result = run_cli("report", run_copy, "--json")
    assert f": {name} changed" in json.loads(result.stdout)["notices"]["ALTERED"]
    assert "fails verification" in (run_copy / "report.html").read_text()


def test_editing_gate_result_or_design_cannot_pass_failed_gate():
    with Loopback(make_scripted_model()):
        study = write_study(SMALL_STUDY.replace("[gate]", "[gate]\nratio = 0.125"))
        run_cli("run", study, "-o", "run", exit_code=4)
        replace_in_file("run/gate.json", '"passed": false', '"passed": true')
        assert "gate.json was changed" in run_cli("distill", "run", exit_code=2).stderr
        Path("run/gate.json").unlink()
        run_cli("gate", "run", exit_code=4)
        Path("run/gate.json").unlink()
        replace_in_file("run/manifest.json", '"ratio": 0.125', '"ratio": 9.0')
        assert "manifest.json was changed" in run_cli("gate", "run", exit_code=2).stderr
    assert "manifest.json" in run_cli("verify", "run", exit_code=1).stderr


def test_seal_accepts_only_recorded_distill_reply():
    with Loopback(make_scripted_model()):
        run_cli("practice", write_study(), "--out", "run")
        run_cli("gate", "run")
        run_cli("distill", "run")
    replace_in_file("run/distillation.json", "centre", "corner")
    assert "not what the model wrote" in run_cli("seal", "run", exit_code=2).stderr
    with Loopback(make_scripted_model(distill=make_distill_reply("You try again."))) as server:
        Path("run/distillation.json").unlink()
        assert run_cli("distill", "run").stdout.strip() == STRATEGY_TEXT
        run_cli("seal", "run")
        for name in ("distillation.json", "calls.jsonl"):
            Path("run", name).unlink()
        assert "distilled once" in run_cli("distill", "run", exit_code=2).stderr
    assert not server.calls


def test_table_study_holds_out_test_rows_and_can_be_relocated(caplog):
    tables = shutil.copytree(Path(__file__).parents[1] / "examples/tables", Path("project/tables"))
    table, spec = tables / "synthetic_rewards.csv", "table:tables/synthetic_rewards.toml"
    header, *rows = table.read_text().splitlines()
    failed_row = dict(zip(header.split(","), rows[-1].split(","), strict=True)) | {"watch_time": "failed"}
    table.write_text("\n".join([header, *rows, ",".join(failed_row.values())]))
    Path("project/mine.txt").write_text("You guess.")
    study = SMALL_STUDY.replace('problems = ["quadratic", "bbob:15"]', 'texts = ["harness", "text:mine.txt"]')
    write_study(study.replace("[gate]", f'problems = "{spec}"\n[gate]'), name="project/study.toml")
    with Loopback(make_scripted_model()):
        output = json.loads(run_cli("run", "project/study.toml", "-o", "project/run", "--json").stdout)
        assert sum(f"1 of {len(rows) + 1:,} rows left out" in note for note in caplog.messages) == 1
        Path("project").rename("moved")
        assert "12 episodes, 12 of them" in run_cli("verify", "moved/run").stdout
        run_cli("seal", "--from", "moved/run", "--budget", 5, "-o", "child")
        assert "text:mine.txt" in run_cli("evaluate", "child").stdout
    assert set(output["notices"]) == {"UNSEALED", "RESAMPLES", "SHARED ROWS"}

    development_env, test_env = (
        make_problem(spec.replace(":", ":moved/"), split=s) for s in ("gate", "test")
    )
    assert json.loads(Path("moved/run/seal.json").read_text())["inputs"] == {spec: test_env.fingerprint}
    development_points, test_points = (
        {tuple(x) for x in env.candidates.x.tolist()} for env in (development_env, test_env)
    )
    assert not development_points & test_points
    assert {
        tuple(x) for line in read_json_lines("moved/run/episodes.jsonl") for x in line["xs"]
    } <= test_points
    assert {
        tuple(x) for x in read_json_lines("moved/run/practice.jsonl")[0]["challenger"]["samples"][spec]["xs"]
    } <= development_points

    replace_in_file("moved/tables/synthetic_rewards.csv", "failed", "1")
    assert "has changed" in run_cli("verify", "moved/run", exit_code=1).stderr
    assert "has changed" in run_cli("seal", "--from", "moved/run", "--budget", 4, exit_code=2).stderr


def test_replay_reproduces_results_without_api_key(finished_run):
    result = run_cli("run", "--model", f"replay:{finished_run.directory}", "--out", "again")
    assert "recorded" in result.stderr
    for name in ("seal.json", "episodes.jsonl"):
        assert Path("again", name).read_bytes() == (finished_run.directory / name).read_bytes()
    other_study = write_study(
        SMALL_STUDY.replace("budget = 6", "budget = 7"), spec=f"replay:{finished_run.directory}"
    )
    assert "differs from the one" in run_cli("run", other_study, exit_code=2).stderr


def test_files_provider_writes_all_ready_requests_at_once():
    generate_reply, request_counts = make_scripted_model(), []
    write_study(spec="files:post")
    for _ in range(2 + 1 + 6):
        run_cli("run", "study.toml", "--out", "run", exit_code=3)
        request_paths = Path("post/requests").iterdir()
        unanswered = [path for path in request_paths if not Path("post/replies", path.name).exists()]
        for path in unanswered:
            Path("post/replies", path.name).write_text(
                generate_reply(path.read_text()[:3000], path.read_text())
            )
        request_counts.append(len(unanswered))
    run_cli("run", "study.toml", "--out", "run")
    assert request_counts == [1, 1, 1] + [12] * 6


def test_child_seal_with_other_model_references_parent(finished_run):
    parent = json.loads((finished_run.directory / "seal.json").read_text())
    assert "another" in run_cli("seal", "--from", finished_run.directory, exit_code=2).stderr
    seal_path = finished_run.directory / "seal.json"
    run_cli("seal", "--from", seal_path, "--model", "anthropic:loop-2", "--out", "child")
    with Loopback(make_scripted_model()) as server:
        run_cli("evaluate", "child")
        assert "only be evaluated" in run_cli("distill", "child", exit_code=2).stderr
    child = json.loads(Path("child/seal.json").read_text())
    assert (child["parent"], child["text"]) == (parent["sha256"], parent["text"])
    assert {call.provider for call in server.calls} == {"anthropic"}
    run_cli("verify", "child")


def test_harness_and_champion_specs_work_in_minimize(finished_run):
    with Loopback(make_scripted_model()) as server:
        for policy in ("harness", "champion"):
            assert minimize(lambda x: x @ x, [(-1, 2)] * 3, 4, f"{policy}:{finished_run.directory}").nfev == 4
    assert [STRATEGY_TEXT in call.system for call in server.calls] == [True] * 4


def test_bench_marks_harness_as_unsealed_at_other_budget(finished_run):
    with Loopback(make_scripted_model()):
        for budget, role in [(6, "harness"), (5, "unsealed")]:
            policy = f"harness:{finished_run.directory}"
            run_cli("bench", "-p", policy, "-n", 1, "--dim", 2, "--budget", budget, "-o", role)
            manifest = json.loads(Path(role, "manifest.json").read_text())
            assert manifest["design"]["plan"]["arms"][0]["role"] == role


def test_study_runs_model_grid_ablations_and_examiner():
    Path("mine.txt").write_text("You guess.")
    texts = ["none", "harness", "hint", "text:mine.txt", *ABLATIONS]
    study = SMALL_STUDY.replace("[gate]", "examiner = true\n[gate]").replace("instances = 3", "instances = 1")
    with Loopback(make_scripted_model()):
        grid = f'texts = {texts}\nthinking = [false, true]\nmodel_problems = "quadratic"'
        run_cli("run", write_study(study + grid), "--out", "run")
    seal = json.loads(Path("run/seal.json").read_text())
    roles = {arm["name"]: arm["role"] for arm in seal["plan"]["arms"]}
    assert len(roles) == 18
    assert (roles["harness+think"], roles["hint"], roles["first-half"]) == ("harness", "unsealed", "ablation")
    assert seal["text"] == STRATEGY_TEXT
    ablations = {line["name"]: line["text"] for line in read_json_lines("run/ablations.jsonl")}
    assert ablations["first-half"] == "You start at the centre. Probe one input at a time."
    assert list(read_json_lines("run/practice.jsonl")[0]["challenger"]["losses"]) == ["examiner"]
    assert list(json.loads(Path("run/gate.json").read_text())["champion"]["losses"]) == ["quadratic"]
    run_cli("verify", "run")


def test_failing_examiner_objective_falls_back_to_study_problems():
    with Loopback(make_scripted_model(examiner=make_code_reply("def objective(x, seed):\n    return 1 / 0"))):
        run_cli(
            "practice", write_study(SMALL_STUDY.replace("[gate]", "examiner = true\n[gate]")), "--out", "run"
        )
    first_round = read_json_lines("run/practice.jsonl")[0]
    assert "ZeroDivisionError" in first_round["examiner_error"]
    assert list(first_round["challenger"]["losses"]) == ["quadratic"]


def test_mixed_practice_normalizes_losses_by_family():
    with Loopback(make_scripted_model()):
        mix = SMALL_STUDY.replace("[practice]", '[practice]\nproblems = ["funnel", "ill-conditioned"]')
        run_cli("practice", write_study(mix), "--out", "run")
    incumbent = read_json_lines("run/practice.jsonl")[0]["incumbent"]
    assert sum(incumbent["losses"]["ill-conditioned"]) > 100 * sum(incumbent["losses"]["funnel"])
    assert 0.2 < incumbent["score"] < 5  # random search against random search


def test_gate_uses_best_values_when_optimum_is_unknown():
    Path("family.py").write_text(
        "def make(seed):\n    return lambda x: abs(x[0] - seed % 5 / 10) + abs(x[1]) - 50, [(-1, 1)] * 2\n"
    )
    study = SMALL_STUDY.replace('problems = ["quadratic", "bbob:15"]', "")
    with Loopback(make_scripted_model()):
        run_cli(
            "run", write_study(study.replace("[gate]", 'problems = "family.py:make"\n[gate]')), "-o", "run"
        )
    assert "plus 0" in json.loads(Path("run/gate.json").read_text())["rule"]
    assert {line["regret"] for line in read_json_lines("run/episodes.jsonl")} == {None}
    Path("family.py").write_text("raise SystemExit(9)")
    assert "(family.py) has changed" in run_cli("verify", "run", exit_code=1).stderr
    assert "--trust" in run_cli("run", "--model", "replay:run", exit_code=2).stderr
    assert "--trust" in run_cli("seal", "--from", "run", "--budget", 9, exit_code=2).stderr


def test_replicate_reports_failed_gates_and_shared_sentences():
    replies = iter(["Prose."] * 2 + [make_code_reply(load_packaged_program("coordinate"))] * 4)
    with Loopback(make_scripted_model(practice=lambda *_: next(replies))):
        output = json.loads(run_cli("replicate", write_study(), "-k", 3, "--out", "all", "--json").stdout)
    assert [run["gate"] for run in output["runs"]] == ["failed: candidate", "passed", "passed"]
    assert [pair["shared sentences"] for pair in output["pairs"]] == [4]
    instances = [
        {line["instance"] for line in read_json_lines(f"all/run-{k}/episodes.jsonl")} for k in (2, 3)
    ]
    assert not instances[0] & instances[1]


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("rounds", "runds", "Did you mean 'rounds'"),
        ('"random"', '"randum"', "Did you mean 'random'"),
        ('"quadratic"', '"quadratik"', "Did you mean 'quadratic'"),
        ("policies", 'texts = ["harnes"]\npolicies', "Did you mean 'harness'"),
        ("policies", 'comparisons = [{arm = "lm", against = "random"}]\npolicies', "Did you mean 'llm'"),
        ("openai:loop-1", "opnai:loop-1", "Did you mean 'openai'"),
        ("openai:loop-1", "gemini:flash-latest", "floating alias"),
        ("budget = 6", "budget = 0", "budget"),
        ("[gate]", "[gate", "not valid TOML"),
    ],
)
def test_invalid_study_is_rejected_before_any_model_call(old, new, expected_message):
    study = Path(write_study())
    study.write_text(study.read_text().replace(old, new))
    with Loopback(make_scripted_model()) as server:
        assert expected_message in run_cli("run", study, "--out", "run", exit_code=2).stderr
    assert not server.calls
    assert not Path("run").exists()


def test_dry_run_estimates_cost_without_api_key_or_output_files():
    run_cli("init")
    assert "exists" in run_cli("init", exit_code=2).stderr
    output = json.loads(
        run_cli("run", "study.toml", "--model", "openai:gpt-4o", "--dry-run", "--json").stdout
    )
    assert output["calls"] == 11 + 2 * 4 * 10 * 20
    assert output["dollars"] > 1
    assert 0.3 < output["power_for_paper_effect"] < 0.7
    assert "Cost: unknown" in run_cli("run", "--model", "openai:unheard-of", "--dry-run").stdout
    assert [path.name for path in Path().iterdir()] == ["study.toml"]


def test_init_template_equals_default_study():
    run_cli("init")
    assert read_study(Path("study.toml")) == read_study(None, "files:exchange")
