"""`bbo prior`, with scripted replies."""

from pathlib import Path

import pytest
from scripted import make_code_reply, run_cli

pytestmark = pytest.mark.usefixtures("working_directory")

SPEC = """
table = "runs.csv"
description = "A coupling in flow"
maximize = "yield"
constraints = ["impurity < 0.5"]
[factors]
temp = { low = 0, high = 120 }
base = { values = ["DBU", "TEA"] }
"""
VALID_PRIOR = 'def prior(setting):\n    return (setting["base"] == "DBU") - abs(setting["temp"] - 80) / 50'
COMMAND = ["prior", "spec.toml", "--model", "files:post"]


@pytest.fixture(autouse=True)
def write_campaign_files(working_directory):
    Path("spec.toml").write_text(SPEC)
    Path("runs.csv").write_text("temp,base,yield,impurity\n37.25,DBU,61.75,0.125\n")


def submit_reply(text):
    """Run the command until it waits for a reply, write `text` as the reply, and return the request."""
    run_cli(*COMMAND, exit_code=3)
    [request] = [
        path for path in Path("post/requests").iterdir() if not Path("post/replies", path.name).exists()
    ]
    Path("post/replies", request.name).write_text(text)
    return request.read_text()


def test_prior_prompt_excludes_results_and_output_is_not_overwritten():
    Path("spec.toml").write_text('prior = "prior.py"' + SPEC)
    request = submit_reply(make_code_reply(VALID_PRIOR))
    assert all(
        part in request for part in ["coupling in flow", "Maximise 'yield'", "impurity < 0.5", "'TEA'"]
    )
    assert not any(number in request for number in ["37.25", "61.75", "0.125"])
    run_cli(*COMMAND)
    assert Path("prior.py").read_text().endswith(f"{VALID_PRIOR}\n")
    Path("prior.py").write_text("mine")
    assert "never overwritten" in run_cli(*COMMAND, exit_code=2).stderr
    assert Path("prior.py").read_text() == "mine"


def test_invalid_prior_is_retried_and_not_saved():
    submit_reply(
        make_code_reply("def prior(setting):\n    return 1 / setting['temp']")
    )  # fails at the lower bound only
    assert "ZeroDivisionError" in submit_reply(make_code_reply("def prior(setting):\n    return 1"))
    assert "the same score" in submit_reply(make_code_reply("open('executed', 'w')\n" + VALID_PRIOR))
    assert "no usable prior" in run_cli(*COMMAND, exit_code=1).stderr
    assert not Path("prior.py").exists()
    assert not Path("executed").exists()


def test_missing_description_is_rejected_before_any_request():
    Path("spec.toml").write_text(SPEC.replace("A coupling in flow", ""))
    assert "description" in run_cli(*COMMAND, exit_code=2).stderr
    assert not Path("post").exists()


def test_draft_in_thinking_block_is_not_saved():
    draft = make_code_reply("def prior(setting):\n    return setting['temp']")
    submit_reply(f"<think>\n{draft}")
    assert "no answer after its thinking" in submit_reply(f"{draft}\n</think>\n{VALID_PRIOR}")
    run_cli(*COMMAND)
    assert Path("prior.py").read_text().endswith(f"no result.\n{VALID_PRIOR}\n")
