"""The specialist protocol, for one family. Replies are scripted, and are not evidence about the method."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import make_code_reply, read_json_lines, run_cli

from bbo_env.cli import main
from bbo_env.errors import InputError
from bbo_env.io import compute_digest, to_canonical_json
from bbo_env.policies import minimize
from bbo_env.policies.seals import read_harness
from bbo_env.policies.specialist.champion import DefaultWithExperience
from bbo_env.policies.specialist.factor_mapping import FactorMapping
from bbo_env.problem import build_task
from bbo_env.problems import make_problem
from bbo_env.protocols.design.study import read_study
from bbo_env.space import Space
from bbo_env.splits import instance_numbers

pytestmark = pytest.mark.usefixtures("working_directory")

FACTORS = {"dose": (0, 10), "salt": {"values": ["a", "b", "c"]}, "heat": (100, 200)}
FAMILY_SOURCE = f"""
import random

def make(seed):
    best = random.Random(seed).uniform(8.4, 8.6)

    def fn(s):
        value = abs(s["dose"] - best) + abs(s["heat"] - 120) / 10 + 3 * (s["salt"] != "c")
        return value, {{"cost": s["dose"]}}

    return dict(fn=fn, bounds={FACTORS}, optimum=0, constraints=["cost <= 9"], description="A salt bath")
"""
STUDY = """
budget = 3
[practice]
goal = "specialist"
problems = "family.py:make"
instances = 3
[gate]
instances = 6
[evaluate]
instances = 2
"""
PROGRAM_SOURCE = """
def optimize(f, dim, budget, lower, upper):
    f([8.5, 0, 0, 1, 120])
    f([7.0] + suggest()[1:])
    first, guess = history()[0], predict(history()[0]["x"])
    assert first["x"] == [8.5, 0, 0, 1, 120] and first["slack"] == [0.5] and upper[4] == 200
    assert guess["low"] <= guess["y"] <= guess["high"] and 0 <= guess["feasible"] <= 1
"""


def write_family(directory=Path(), study=STUDY):
    (directory / "family.py").write_text(FAMILY_SOURCE)
    (directory / "study.toml").write_text(study)
    return directory / "study.toml"


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A finished specialist run with one round, whose reply came from the `files:` provider."""
    base_directory = tmp_path_factory.mktemp("specialist")
    study = write_family(
        base_directory, 'model = "files:post"' + STUDY.replace("[gate]", "rounds = 1\n[gate]")
    )
    run_cli("run", study, "-o", base_directory / "run", exit_code=3)
    [request] = (base_directory / "post/requests").iterdir()
    (base_directory / "post/replies" / request.name).write_text(make_code_reply(PROGRAM_SOURCE))
    run_cli("run", study, "-o", base_directory / "run")
    return base_directory / "run"


def evaluate_salt_bath(setting):
    return abs(setting["dose"] - 8.5) + abs(setting["heat"] - 120) / 10, {"cost": setting["dose"]}


def test_specialist_prompt_describes_family_and_plan_compares_with_default(run_directory):
    [call] = [call for call in read_json_lines(run_directory / "calls.jsonl") if call["stage"] == "practice"]
    assert all(part in call["prompt"] for part in ["A salt bath", "'dose'", "c1 is 'cost'", "broke a limit"])
    assert read_json_lines(run_directory / "practice.jsonl")[0]["verdict"] == "accepted"
    seal = json.loads((run_directory / "seal.json").read_text())
    assert (seal["text"], seal["champion"].strip()) == ("", PROGRAM_SOURCE.strip())
    assert [(c["arm"], c["against"]) for c in seal["plan"]["comparisons"]] == [
        ("champion", "default"),
        ("champion", "round-0"),
    ]
    assert "no text" in run_cli("distill", run_directory, exit_code=2).stderr
    assert "champion:" in run_cli("bench", "-p", f"harness:{run_directory}", exit_code=2).stderr


def test_experience_includes_each_best_setting_on_each_instance(run_directory):
    task = build_task(FACTORS, 3, ["cost <= 9"])
    rows = read_harness(str(run_directory)).experience.to_history(task)
    task_histories = [rows[rows.task == number] for number in (1, 2, 3)]
    assert (
        sum(map(len, task_histories))
        == len(rows)
        <= read_study(run_directory / "study.toml")[0].experience_evaluation_count
    )
    assert all(
        task.space.is_duplicate(other.x, history.x[history[:3].argsort_rows()[0]])
        for history in task_histories
        for other in task_histories
    )
    assert rows.get_outcome("cost") == pytest.approx(rows.x[:, 0])


def test_experience_merges_with_related_tasks(run_directory):
    experience, task = read_harness(str(run_directory)).experience, build_task(FACTORS, 3, ["cost <= 9"])
    merged = experience.merge_with_related(replace(task, related=experience.to_history(task)))
    assert set(merged.task) == {1, 2, 3, 4, 5, 6}


def test_specialist_run_replays_and_verify_detects_modified_experience(run_directory):
    run_cli("verify", run_directory)
    assert "--trust" in run_cli("run", "--model", f"replay:{run_directory}", exit_code=2).stderr
    run_cli("run", "--model", f"replay:{run_directory}", "--trust", "-o", "again")
    assert Path("again/seal.json").read_bytes() == (run_directory / "seal.json").read_bytes()
    Path("again/experience.json").write_text(
        (run_directory / "experience.json").read_text().replace("10.0", "11.0")
    )
    assert "experience.json" in run_cli("verify", "again", exit_code=1).stderr


def test_champion_matches_factors_and_levels_by_name(run_directory):
    permuted_factors = {
        "heat": (110, 200),
        "day": {"values": [3]},
        "salt": {"values": ["c", "a"]},
        "dose": (0, 10),
    }
    result = minimize(
        evaluate_salt_bath, permuted_factors, 3, f"champion:{run_directory}", constraints=["cost <= 9"]
    )
    assert (result.nfev, result.x) == (2, {"heat": 120, "day": 3, "salt": "c", "dose": 8.5})
    Path("spec.toml").write_text(
        'table = "runs.csv"\nmaximize = "yield"\n'
        '[factors]\nsalt = { values = ["b", "c"] }\nheat = [100, 200]\ndose = [0, 10]\n'
    )
    suggested = json.loads(
        run_cli("suggest", "spec.toml", "-p", f"champion:{run_directory}", "--json").stdout
    )
    assert suggested == [{"salt": "c", "heat": 120, "dose": 8.5}]


@pytest.mark.parametrize(
    ("factors", "constraints", "message"),
    [
        ([(0, 1)] * 3, [], "matched by name"),
        (FACTORS | {"time": (1, 2)}, [], "matched by name"),
        (FACTORS | {"salt": {"values": ["a", "d"]}}, [], "'salt'"),
        (FACTORS | {"heat": (373, 473)}, [], "'heat'"),
        (FACTORS | {"heat": {"low": 100, "high": 200, "log": True}}, [], "'heat'"),
        (FACTORS, ["price <= 9"], "no experience of 'price'"),
    ],
)
def test_champion_rejects_incompatible_problem_before_evaluation(
    run_directory, factors, constraints, message
):
    with pytest.raises(InputError, match=message):
        minimize(pytest.fail, factors, 3, f"champion:{run_directory}", constraints=constraints)


def test_benchmark_with_incompatible_factors_creates_no_directory(run_directory):
    result = run_cli("bench", "-p", "random", "-p", f"champion:{run_directory}", exit_code=2)
    assert "matched by name" in result.stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("modify_seal", "exit_code", "message"),
    [
        (lambda seal: seal.update(champion="open('executed', 'w')"), 1, "PermissionError"),
        (lambda seal: seal["experience"]["tasks"][0]["xs"][0].pop(), 2, "not a seal"),
    ],
)
def test_untrusted_seal_is_validated_and_sandboxed(run_directory, modify_seal, exit_code, message):
    seal = json.loads((run_directory / "seal.json").read_text())
    modify_seal(seal)
    del seal["sha256"]
    Path("seal.json").write_text(
        to_canonical_json(seal | {"sha256": compute_digest(to_canonical_json(seal))})
    )
    write_family()
    result = run_cli(
        "bench", "-p", "champion:seal.json", "-f", "family.py:make", "-n", 1, exit_code=exit_code
    )
    assert message in result.output
    assert not Path("executed").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[gate]", "rounds = 2\n[gate]", "model"),
        ("[gate]", '[gate]\nreference = "random"', "gate.reference"),
        ("[gate]", "[gate]\nratio = 1.25", "gate.ratio"),
        ("[evaluate]", '[evaluate]\ntexts = "harness"', "no text"),
        ("[evaluate]", '[evaluate]\nproblems = "quadratic"', "matched by name"),
        ("instances = 3", "instances = 1", "at least 2"),
        ("instances = 3", "instances = 10000", "a seal holds"),
        ("family.py:make", "ranges.py:make", "differ in bounds"),
        ("family.py:make", "table:tables/synthetic_rewards.toml", "tasks"),
    ],
)
def test_invalid_specialist_study_is_rejected_before_run_starts(old, new, message):
    shutil.copytree(Path(__file__).parents[1] / "examples/tables", "tables")
    Path("ranges.py").write_text("def make(seed):\n    return print, [(0, 1 + (seed > 5))]")
    study = write_family(study=STUDY.replace(old, new))
    assert message in run_cli("run", study, "-o", "run", exit_code=2).stderr
    assert not Path("run").exists()


def test_table_is_split_by_task_and_own_task_is_excluded_from_experience(monkeypatch):
    rows = [f"s{task},{dose},{(dose - 7) ** 2 + task}" for task in range(6) for dose in range(12)]
    Path("runs.csv").write_text("\n".join(["substrate,dose,loss", *rows]))
    Path("spec.toml").write_text(
        'table = "runs.csv"\nminimize = "loss"\ntasks = "substrate"\nfactors = ["dose"]'
    )
    study = write_family(study=STUDY.replace("family.py:make", "table:spec.toml").replace("= 3", "= 4"))
    run_cli("practice", study, "-o", "run")
    practice_tasks = {task["name"] for task in json.loads(Path("run/experience.json").read_text())["tasks"]}
    assert practice_tasks == set(make_problem("table:spec.toml", budget=4, split="gate").tasks)
    assert not practice_tasks & set(make_problem("table:spec.toml", budget=4, split="test").tasks)
    visible_task_names, original_reset = [], DefaultWithExperience.reset

    def record_and_reset(policy, task, seed):
        visible_task_names.append({practice_task.name for practice_task in policy.experience.tasks})
        original_reset(policy, task, seed)

    monkeypatch.setattr(DefaultWithExperience, "reset", record_and_reset)
    CliRunner().invoke(main, ["gate", "run"], catch_exceptions=False)
    env = make_problem("table:spec.toml", budget=4, split="gate")
    assert visible_task_names == [
        practice_tasks - {env.task_of(instance)} for instance in instance_numbers("gate", 0, 6)
    ]


def test_specialist_without_improvement_fails_gate():
    study = write_family(study=STUDY.replace("budget = 3", "budget = 1"))
    Path("family.py").write_text("def make(seed):\n    return lambda x: 1.0, [(0, 1)]")
    result = run_cli("run", study, "--dry-run", "--json")
    assert json.loads(result.stdout)["evaluations"] == 3 * 4 + 2 * 6 + 3 * 2
    assert "luck" in run_cli("run", study, "-o", "run", exit_code=4).stderr


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.permutations(list(FACTORS)), st.permutations("abc"), st.integers(0, 1000))
def test_factor_mapping_preserves_setting_under_permutation(names, levels, seed):
    sealed_space = Space(FACTORS)
    space = Space({name: {"values": levels} if name == "salt" else FACTORS[name] for name in names})
    mapping = FactorMapping(list(sealed_space.factors.items()), space)
    point = space.sample(np.random.default_rng(seed))
    assert sealed_space.decode(mapping.to_sealed(point)) == space.decode(point)
    assert mapping.from_sealed(mapping.to_sealed(point)).tolist() == point.tolist()
