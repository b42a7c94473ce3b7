"""Results are never reused, or verified, after a change to the user's code or data that they depend on."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from loopback import Loopback
from plugin_files import add_search_path, run_in_subprocess, write_distribution, write_files
from scripted import make_scripted_model, read_json_lines, run_cli, write_study

from bbo_env.protocols.runtime.jobs import ProblemHandle, run_job

FAMILY_TEMPLATE = "{}\n\ndef make(seed):\n    {}\n    return lambda x: SCALE * (1 + x[0]), [(0, 1)]\n"
EXTERNAL_POLICY_SOURCE = """import json, sys
from constants import SCALE
for line in sys.stdin:
    print(json.dumps({"points": [[SCALE] * len(json.loads(line)["lower"])]}), flush=True)
"""
POLICY_TEMPLATE = """class Fixed:
    def reset(self, task, seed): self.task = task
    def act(self, observation):
        from {} import SCALE
        return [SCALE] * self.task.dim
"""
LAZY_DATA_FAMILY_SOURCE = """from pathlib import Path
DATA = Path(__file__).parent / "data"
def simulate(x):
    with open(DATA / "scale.txt") as file:
        return float(file.read()[8:])
def make(seed):
    return simulate, [(0, 1)]
"""
# The files, the file whose constant is edited, and the option of `bbo bench`.
PROJECT_LAYOUTS = {
    "transitive import": (
        {
            "sub/family.py": FAMILY_TEMPLATE.format("from middle import SCALE", ""),
            "sub/middle.py": "from constants import *",
        },
        "sub/constants.py",
        "-fsub/family.py:make",
    ),
    "relative import in a function": (
        {"tools/__init__.py": "", "tools/policy.py": POLICY_TEMPLATE.format(".inner.constants")},
        "tools/inner/constants.py",
        "-ptools.policy:Fixed",
    ),
    "computed import": (
        {
            "family.py": FAMILY_TEMPLATE.format(
                "import importlib\nSCALE = importlib.import_module('con' + 'stants').SCALE", ""
            )
        },
        "constants.py",
        "-ffamily.py:make",
    ),
    "data file": (
        {
            "family.py": FAMILY_TEMPLATE.format(
                "from pathlib import Path", "SCALE = float(Path('scale' + '.txt').read_text()[8:])"
            )
        },
        "scale.txt",
        "-ffamily.py:make",
    ),
    "data file read in an episode": (
        {"family.py": LAZY_DATA_FAMILY_SOURCE},
        "data/scale.txt",
        "-ffamily.py:make",
    ),
    "script": (
        {"bin/main.py": EXTERNAL_POLICY_SOURCE},
        "bin/constants.py",
        f"-pexec:'{sys.executable}' bin/main.py",
    ),
    "python -m": (
        {"app/__main__.py": EXTERNAL_POLICY_SOURCE},
        "constants.py",
        f"-pexec:'{sys.executable}' -m app",
    ),
    "shell script": (
        {"main.py": EXTERNAL_POLICY_SOURCE, "start.sh": f"exec '{sys.executable}' main.py"},
        "constants.py",
        "-pexec:sh start.sh",
    ),
}
PLUGIN_FILES = {
    "kiln/__init__.py": "",
    "kiln/problems.py": """
from pathlib import Path
import gymnasium as gym
import third_party
from bbo_env.family import FamilyEnv

def simulate(x):
    from .physics import SCALE
    return SCALE * ((x[0] - 0.3) ** 2 + 1)

def make_simulator(budget):
    return FamilyEnv(lambda seed: (simulate, [(0, 1)]), budget)

def make_table(budget):
    return gym.make("bbo/CandidateList-v0", spec=Path(__file__).with_name("spec.toml"), budget=budget)
""",
    "kiln/physics.py": "SCALE = 1",
    "kiln/policies.py": POLICY_TEMPLATE.format("kiln_constants"),
    "kiln_constants.py": "SCALE = 1",
    "kiln/unused.py": "SCALE = 1",
    "kiln/spec.toml": 'table = "runs.csv"\nminimize = "y"\nfactors = ["a"]',
    "kiln/runs.csv": "a,y\n" + "".join(f"{i},{i % 7}\n" for i in range(40)),
}
ENTRY_POINTS = """[bbo_env.problems]
kiln = kiln.problems:make_simulator
kiln-table = kiln.problems:make_table
[bbo_env.policies]
fixed = kiln.policies:Fixed
"""
STUDY = """
budget = 4
[practice]
problems = "kiln"
rounds = 1
instances = 2
[gate]
instances = 2
[evaluate]
problems = ["kiln", "kiln-table"]
instances = 1
texts = []
policies = ["champion", "fixed"]
"""
SIZE_OPTIONS = ["-n1", "--budget=1", "--dim=1"]


@pytest.fixture(autouse=True)
def isolate_imports(working_directory, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with add_search_path(working_directory):
        sys.path[0:1] = []  # loading a spec must add the search paths that it needs
        yield
        sys.path.insert(0, str(working_directory.resolve()))


def install_plugin(directory):
    write_distribution(directory, "kiln", PLUGIN_FILES, ENTRY_POINTS)
    write_distribution(directory, "third_party", {"third_party.py": "open('fonts.cache').close()"})


@pytest.mark.parametrize("layout", PROJECT_LAYOUTS)
def test_edited_source_invalidates_stored_benchmark(layout):
    if layout == "shell script" and not shutil.which("sh"):
        pytest.skip("needs a POSIX shell")
    files, edited_path, option = PROJECT_LAYOUTS[layout]
    write_files(".", files | {edited_path: "SCALE = 1"})
    policy_options = ["-pcentre"] if option.startswith("-f") else []
    command = ["bench", option, *policy_options, *SIZE_OPTIONS]
    assert "Stored results" not in run_cli(*command).stderr
    [first_directory] = Path("runs").iterdir()
    write_files(".", {"unrelated.py": "", "__pycache__/stale.pyc": ""})
    assert "Stored results" in run_cli(*command, "--quiet").stderr
    Path(edited_path).write_text("SCALE = 2")
    assert "Stored results" not in run_cli(*command).stderr
    [second_directory] = set(Path("runs").iterdir()) - {first_directory}
    assert (
        read_json_lines(first_directory / "episodes.jsonl")[0]["ys"]
        != read_json_lines(second_directory / "episodes.jsonl")[0]["ys"]
    )
    assert f"({edited_path}) has changed" in run_cli(*command, "-o", first_directory, exit_code=2).stderr
    assert f"({edited_path}) has changed" in run_cli("verify", first_directory, exit_code=1).stderr
    run_cli("verify", second_directory)


def test_sealed_study_rejects_edited_plugin_and_accepts_relocated_plugin(working_directory):
    install_plugin("first/site-packages")
    write_files("project", {"fonts.cache": "read by a library on import"})
    with add_search_path("first/site-packages"), Loopback(make_scripted_model()):
        run_cli("practice", write_study(STUDY, name="project/study.toml"), "-o", "project/run")
        for stage in ("gate", "distill", "seal"):
            run_cli(stage, "project/run")
        edits = [(name, "1", "3") for name in ("kiln/physics.py", "kiln_constants.py", "kiln/runs.csv")]
        for name, old, new in [*edits, ("kiln-1.dist-info/entry_points.txt", ":Fixed", ":Fixed.__call__")]:
            path = Path("first/site-packages", name)
            original = path.read_text()
            path.write_text(original.replace(old, new))
            with add_search_path("first/site-packages"):
                assert "has changed" in run_cli("verify", "project/run", exit_code=1).stderr
                if name.startswith(("kiln/", "kiln_")):
                    assert "has changed" in run_cli("evaluate", "project/run", exit_code=2).stderr
                    child = run_cli("seal", "--from", "project/run", "--budget=3", "--trust", exit_code=2)
                    assert "since it was sealed" in child.stderr
            path.write_text(original)
    assert "first" not in json.dumps(json.loads(Path("project/run/seal.json").read_text())["sources"])
    shutil.rmtree("first")
    moved_directory = Path("project").rename("moved") / "run"
    assert "is absent here" in run_cli("verify", moved_directory).stdout
    install_plugin("editable")
    Path("moved/fonts.cache").write_text("rebuilt")
    write_files("editable", {"kiln/unused.py": "SCALE = 2", "third_party.py": "VERSION = 2"})
    with add_search_path("editable"), Loopback(make_scripted_model()):
        run_cli("evaluate", moved_directory)
    assert "absent" not in run_in_subprocess("verify", moved_directory, search_path="editable").stdout


def test_file_rewritten_by_run_is_excluded_from_comparison():
    source = FAMILY_TEMPLATE.format("from pathlib import Path\nSCALE = 1\nPath('calls.txt').read_text()", "")
    source = source.replace("SCALE * (1 + x[0])", "Path('calls.txt').write_text(str(x))")
    write_files(".", {"family.py": source, "calls.txt": ""})
    for is_repeat in (False, True):
        result = run_cli("bench", "-ffamily.py:make", "-prandom", *SIZE_OPTIONS)
        assert ("Stored results" in result.stderr) == is_repeat
    [run_directory] = Path("runs").iterdir()
    assert "calls.txt) changed during the run" in run_cli("verify", run_directory).stdout


def test_long_lived_worker_reloads_edited_module(working_directory):
    write_files(".", {"family.py": FAMILY_TEMPLATE.format("from constants import SCALE", "")})
    for scale in (1, 2):
        Path("constants.py").write_text(f"SCALE = {scale}")
        problem = ProblemHandle(
            "family.py:make", 1, 1, "bench", working_directory, f"{working_directory} command {scale}"
        )
        assert run_job(problem, 0, "centre").ys == [1.5 * scale]
