"""Problem specs: suites, ranges, directories, `@DIM` and plugins."""

import json

import pytest
from click.testing import CliRunner

from bbo_env import problems
from bbo_env.cli.init import list_names
from bbo_env.errors import InputError
from bbo_env.problems import expand_problem_specs, has_free_dimension, is_built_in, make_problem

PLUGIN_SOURCE = """
from bbo_env.function import FunctionEnv
from bbo_env.objectives.quadratic import QuadraticEnv

DECLARATION = {"fn": sum, "bounds": [(0, 1)] * 3, "budget": 6, "batch_size": 2}
NUMBER = 3

def make(seed):
    return DECLARATION

def make_env(budget):
    return FunctionEnv(sum, [(0, 1)] * 3, budget)
"""


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        (["paper"], ["quadratic", "bbob:12", "bbob:15", "bbob:21", "rastrigin"]),
        (["bbob:1-3,12", "bbob:2"], ["bbob:1", "bbob:2", "bbob:3", "bbob:12"]),
        (["bbob:1-2@5", "bbob:1@3"], ["bbob:1@5", "bbob:2@5", "bbob:1@3"]),
        (["coco:bbob-mixint:1-2,10"], ["coco:bbob-mixint:1", "coco:bbob-mixint:2", "coco:bbob-mixint:10"]),
        (["table:a@b.toml", "family.py:make"], ["table:a@b.toml", "family.py:make"]),
    ],
)
def test_specs_expand_to_single_problems(specs, expected):
    assert expand_problem_specs(specs) == expected
    assert expand_problem_specs(expected) == expected


@pytest.mark.parametrize(
    ("suite", "count"),
    [("bbob", 24), ("production", 12), ("multiobjective", 8), ("coco:bbob-constrained", 54)],
)
def test_suite_members_are_built_in(suite, count):
    members = expand_problem_specs([suite])
    assert len(members) == count
    assert all(map(is_built_in, members))
    assert not is_built_in(f"{suite}:99")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("bbob:5-1", "range from 'bbob:1' to 'bbob:24'"),
        ("bbob:25", "range from 'bbob:1' to 'bbob:24'"),
        ("production:reacter", "Did you mean 'reactor'"),
        ("prodution", "Did you mean 'production'"),
        ("coco", "Valid: bbob-constrained"),
        ("production", "is a suite"),
        ("production:reactor@3", "fixed dimension"),
    ],
)
def test_invalid_spec_is_rejected(spec, message):
    with pytest.raises(InputError, match=message):
        make_problem(spec)


def test_dimension_suffix_overrides_dim():
    assert make_problem("bbob:3@5", dim=8).task.space.dim == 5
    assert is_built_in("bbob:3@5")
    assert has_free_dimension("bbob:3@5")
    assert not has_free_dimension("production:reactor")


def test_budget_and_batch_size_override_defaults():
    default_task = make_problem("quadratic").task
    task = make_problem("production:reactor", budget=10, batch_size=2).task
    assert (default_task.budget, default_task.batch_size, task.budget, task.batch_size) == (20, 1, 10, 2)


def test_directory_expands_to_its_table_specs(tmp_path):
    (tmp_path / "study.toml").write_text('problem = "quadratic"')
    with pytest.raises(InputError, match="no table spec"):
        expand_problem_specs([str(tmp_path)])
    for name in "ba":
        (tmp_path / f"{name}.toml").write_text('table = "runs.csv"')
    assert expand_problem_specs([str(tmp_path)]) == [
        f"table:{tmp_path.as_posix()}/{name}.toml" for name in "ab"
    ]


@pytest.fixture
def register_plugin(tmp_path, monkeypatch):
    path = tmp_path / "plugin.py"
    path.write_text(PLUGIN_SOURCE)
    return lambda name: monkeypatch.setattr(problems, "find_plugins", lambda _: {"custom": f"{path}:{name}"})


@pytest.mark.parametrize(
    ("name", "budget", "batch_size"),
    [("DECLARATION", 6, 2), ("make", 6, 2), ("make_env", 20, 1), ("QuadraticEnv", 20, 1)],
)
def test_plugin_is_declaration_or_environment(register_plugin, name, budget, batch_size):
    register_plugin(name)
    task = make_problem("custom", dim=3).task
    assert (task.space.dim, task.budget, task.batch_size) == (3, budget, batch_size)
    assert make_problem("custom", budget=4, batch_size=1).task.budget == 4


@pytest.mark.parametrize(
    ("name", "message"), [("NUMBER", "must be a dict"), ("make_env", "does not accept `batch_size`")]
)
def test_unusable_plugin_is_rejected(register_plugin, name, message):
    register_plugin(name)
    with pytest.raises(InputError, match=message):
        make_problem("custom", batch_size=2)


def test_list_command_shows_suites_and_their_problems():
    names = json.loads(CliRunner().invoke(list_names, ["--json"]).output)
    assert "production:reactor" in names["problems"]
    assert {"paper", "production", "coco:bbob-noisy"} <= set(names["suites"])
