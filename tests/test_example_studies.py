"""Every example study, at a reduced size, runs to completion against a loopback server."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w
from loopback import Loopback
from scripted import make_scripted_model, read_json_lines, run_cli

from bbo_env.policies.providers.base import ModelSettings
from bbo_env.policies.providers.registry import get_preferred_request_options

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"
STUDY_NAMES = sorted(path.name for path in (EXAMPLES_DIRECTORY / "studies").glob("*.toml"))


def test_examples_and_docs_name_no_retired_model():
    root = EXAMPLES_DIRECTORY.parent
    files = [
        *EXAMPLES_DIRECTORY.glob("studies/*.toml"),
        *root.glob("docs/*.md"),
        root / "README.md",
        root / "cli/study.toml",
    ]
    text = "\n".join(path.read_text(encoding="utf-8") for path in files)
    specs = set(re.findall(r"\b(?:gemini|anthropic|openai):[a-z][\w.-]*\w", text))
    assert len(specs) >= 5
    for spec in specs:
        get_preferred_request_options(ModelSettings(spec=spec))


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_example_study_runs_and_verifies(name, working_directory):
    path = shutil.copytree(EXAMPLES_DIRECTORY, working_directory / "examples") / "studies" / name
    run_cli("run", path, "--dry-run")
    study = tomllib.loads(path.read_text()) | {"dim": 2, "budget": 5}
    for stage, sizes in [
        ("practice", {"rounds": 4, "instances": 4}),
        ("gate", {"instances": 4}),
        ("evaluate", {"instances": 2}),
    ]:
        study[stage] = study.get(stage, {}) | sizes
    path.write_text(tomli_w.dumps(study))
    model_options = ["--model", "openai:loop-1"] if name == "files.toml" else []
    with Loopback(make_scripted_model()):
        run_cli("run", path, "--out", "run", *model_options)
    assert "harness" in Path("run/report.html").read_text()
    assert not any("error" in episode for episode in read_json_lines("run/episodes.jsonl"))
    run_cli("verify", "run")
