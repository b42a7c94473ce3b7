"""A run whose distill replies were unusable can resume with more attempts, without repeating practice."""

import json
from pathlib import Path

import pytest
from loopback import Loopback
from scripted import (
    SMALL_STUDY,
    STRATEGY_TEXT,
    make_distill_reply,
    make_scripted_model,
    read_json_lines,
    run_cli,
    write_study,
)

pytestmark = pytest.mark.usefixtures("working_directory")

STUDY = SMALL_STUDY + 'texts = ["harness"]\n'


def create_model(unusable_count):
    """Return a model whose first `unusable_count` distillation replies hold no table."""
    unusable_replies = (f"Unusable reply {index}." for index in range(unusable_count))
    return make_scripted_model(distill=lambda system, prompt: next(unusable_replies, make_distill_reply()))


def write_study_with_attempts(attempts, study=STUDY):
    return write_study(f"{study}[distill]\nattempts = {attempts}\n")


def count_calls(directory, stage):
    return sum(call["stage"] == stage for call in read_json_lines(Path(directory) / "calls.jsonl"))


def test_distill_command_increases_attempts_and_seal_covers_all_calls():
    with Loopback(create_model(4)) as server:
        run_cli("practice", write_study(STUDY), "--out", "run")
        run_cli("gate", "run")
        assert "run --attempts 6" in run_cli("distill", "run", exit_code=1).stderr
        assert "cannot be lowered" in run_cli("distill", "run", "--attempts", 2, exit_code=2).stderr
        assert STRATEGY_TEXT in run_cli("distill", "run", "--attempts", 12).stdout
        assert len(server.calls) == 2 + 5
        assert "cannot change" in run_cli("distill", "run", "--attempts", 13, exit_code=2).stderr
        run_cli("seal", "run")
        run_cli("evaluate", "run")
    run_cli("verify", "run")
    assert json.loads(Path("run/seal.json").read_text())["study"]["distill"]["attempts"] == 12
    assert len(json.loads(Path("run/distillation.json").read_text())["refusals"]) == 4
    run_cli("run", "--model", "replay:run", "--out", "replayed")
    assert Path("replayed/seal.json").read_bytes() == Path("run/seal.json").read_bytes()

    calls = Path("run/calls.jsonl")
    remaining_lines = [
        line for line in calls.read_text().splitlines(keepends=True) if "Unusable reply 1." not in line
    ]
    calls.write_text("".join(remaining_lines))
    assert "calls.jsonl was changed after sealing" in run_cli("verify", "run", exit_code=1).output


def test_increasing_attempts_rejects_edited_design():
    with Loopback(create_model(3)):
        run_cli("run", write_study(STUDY), "--out", "run", exit_code=1)
        path = Path("run/manifest.json")
        manifest = json.loads(path.read_text())
        manifest["design"]["study"]["distill"]["words"] = 500
        path.write_text(json.dumps(manifest))
        assert "was changed" in run_cli("distill", "run", "--attempts", 4, exit_code=2).stderr


def test_each_resume_grants_more_ablation_attempts():
    unusable_replies = iter(["No JSON."] * 4)
    generate_reply = make_scripted_model(
        sentence=lambda system, prompt: next(unusable_replies, json.dumps({"text": "You probe inputs."}))
    )
    write_study(SMALL_STUDY + 'texts = ["one-sentence"]\n')
    with Loopback(generate_reply):
        assert "3 more attempts" in run_cli("run", "study.toml", "--out", "run", exit_code=3).stderr
        run_cli("run", "study.toml", "--out", "run")
    assert count_calls("run", "ablation") == 5
    run_cli("verify", "run")
    run_cli("run", "--model", "replay:run", "--out", "replayed")


def test_replicate_resumes_after_attempts_increase_in_one_run():
    command = ("replicate", write_study(STUDY), "-k", 2, "--out", "runs")
    with Loopback(create_model(3)):
        assert "run-1 --attempts 6" in run_cli(*command).stderr
        run_cli("distill", "runs/run-1", "--attempts", 4)
        run_cli(*command)
    assert [count_calls(f"runs/run-{number}", "distill") for number in (1, 2)] == [4, 1]
    run_cli("verify", "runs/run-1")


@pytest.mark.parametrize("options", [(), ("--out", "runs/named")])
def test_study_file_increases_attempts_in_existing_run(options):
    with Loopback(create_model(4)) as server:
        result = run_cli("run", write_study(STUDY), *options, exit_code=1)
        assert "Raise distill.attempts from 3" in result.stderr
        run_cli("run", write_study_with_attempts(4), *options, exit_code=1)
        result = run_cli("run", write_study_with_attempts(3), *options, exit_code=2)
        assert "cannot be lowered" in result.stderr
        run_cli("run", write_study_with_attempts(5), *options)
        call_count = len(server.calls)
        run_cli("run", "study.toml", *options)
        assert "cannot change" in run_cli("run", write_study_with_attempts(6), *options, exit_code=2).stderr
    [directory] = Path("runs").iterdir()
    assert (count_calls(directory, "practice"), count_calls(directory, "distill")) == (2, 5)
    assert len(server.calls) == call_count == len(read_json_lines(directory / "calls.jsonl")) - 1
    run_cli("verify", directory)


@pytest.mark.parametrize(
    "study",
    [
        f"{STUDY}[distill]\nattempts = 5\nwords = 400\n",
        f"{STUDY.replace('instances = 3', 'instances = 4')}[distill]\nattempts = 5\n",
    ],
    ids=["words", "instances"],
)
def test_attempts_increase_rejects_other_study_changes(study):
    with Loopback(create_model(3)):
        run_cli("run", write_study(STUDY), "--out", "run", exit_code=1)
        expected = Path("run/manifest.json").read_bytes()
        assert "holds another run" in run_cli("run", write_study(study), "--out", "run", exit_code=2).stderr
    assert Path("run/manifest.json").read_bytes() == expected


def test_replicate_increases_attempts_only_in_undistilled_runs():
    with Loopback(create_model(3)):
        for attempts in (3, 4):
            run_cli("replicate", write_study_with_attempts(attempts), "-k", 2, "--out", "runs")
    seals = [json.loads(Path(f"runs/run-{number}/seal.json").read_text()) for number in (1, 2)]
    assert [seal["study"]["distill"]["attempts"] for seal in seals] == [4, 3]
