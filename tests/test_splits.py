"""Practice, the gate and benchmarks never see a test row, however a table environment is constructed."""

import json
import pickle
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from plugin_files import add_search_path, write_distribution
from scripted import read_json_lines, run_cli

from bbo_env.errors import InputError
from bbo_env.policies import make_policy
from bbo_env.problems import make_problem
from bbo_env.protocols.design.planning import create_benchmark_design
from bbo_env.protocols.runtime.jobs import ProblemFactory
from bbo_env.splits import instance_numbers
from bbo_env.wrappers import FromSplit

TABLE_ID, BUDGET = "bbo/CandidateList-v0", 4
PLUGIN = """
from functools import cache
from pathlib import Path

import gymnasium as gym

from bbo_env.env import BlackBoxEnv
from bbo_env.tables.benchmark.env import CandidateListEnv


def make_plain(budget):
    return gym.make("bbo/CandidateList-v0", spec="spec.toml", budget=budget)


def make_wrapped(budget):
    return gym.wrappers.RecordEpisodeStatistics(CandidateListEnv("spec.toml", budget, rows="all"))


class TableSubclassEnv(CandidateListEnv):
    def __init__(self, budget):
        super().__init__("spec.toml", budget, rows="test")


@cache
def load_table(directory, budget):
    return CandidateListEnv(directory / "spec.toml", budget)


def make_shared(budget):
    return load_table(Path.cwd(), budget)


class NestedTableEnv(BlackBoxEnv):
    def __init__(self, budget):
        table = make_shared(budget)
        super().__init__(table.task)
        self.draw_table = lambda seed: table.draw(seed)

    def draw(self, seed):
        return self.draw_table(seed)
"""
PLUGIN_FACTORIES = {
    "plain": "make_plain",
    "wrapped": "make_wrapped",
    "subclass": "TableSubclassEnv",
    "shared": "make_shared",
    "nested": "NestedTableEnv",
}
SPECS = {
    "shuffled": 'factors = ["dose"]',
    "time": 'factors = ["dose"]\ntime = "day"',
    "tasks": 'factors = ["dose"]\ntasks = "site"',
    "related": 'tasks = "site"\n[factors]\ndose = {}\nline = { values = ["x"] }',
}
SPECIALIST = """
budget = 4
[practice]
goal = "specialist"
problems = "{}"
instances = 2
[evaluate]
problems = "{}"
"""


@pytest.fixture(scope="module", autouse=True)
def installed_plugin(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    entry_points = "[bbo_env.problems]\n" + "".join(
        f"{name} = table_plugin:{factory}\n" for name, factory in PLUGIN_FACTORIES.items()
    )
    write_distribution(directory, "table_plugin", {"table_plugin.py": PLUGIN}, entry_points)
    with add_search_path(directory):
        yield


def write_table(kind, row_count=96, seed=0):
    """Write a table and its spec. The outcome is the row index, so each observed value identifies its row."""
    doses = np.random.default_rng(seed).permutation(row_count)
    rows = [f"{dose},s{i % 4},{'xy'[i // 4 % 2]},{i // 6},{i}" for i, dose in enumerate(doses)]
    Path("runs.csv").write_text("\n".join(["dose,site,line,day,index", *rows]))
    Path("spec.toml").write_text(f'table = "runs.csv"\nminimize = "index"\n{SPECS[kind]}')


def list_test_rows():
    table = gym.make(TABLE_ID, spec="spec.toml", budget=BUDGET, rows="test").unwrapped
    return {value for pool in table.subset.pools for value in pool.candidates.compute_mean_outcomes()[1][0]}


def collect_from_run(spec, split, all_rows=False):
    plan = create_benchmark_design(
        ["random"], [spec], all_rows=all_rows, instances=1, dim=1, budget=BUDGET, seed=0
    ).plan
    problem = ProblemFactory(plan, Path.cwd()).make_problem(spec, split)
    episodes = [
        problem.run_episode(make_policy("random"), number) for number in instance_numbers(split, 0, 6)
    ]
    return {y for episode in episodes for y in episode.ys}


def collect_from_env(env):
    values = set()
    env.action_space.seed(0)
    for seed in range(6):
        env.reset(seed=seed)
        for _ in range(BUDGET):
            observation, *_ = env.step(env.action_space.sample())
        values.update(observation["y"].ravel())
    return values


def collect_from_wrapper(split):
    env = FromSplit(gym.make(TABLE_ID, spec="spec.toml", budget=BUDGET), split)
    return collect_from_env(pickle.loads(pickle.dumps(env)))


def collect_from_vector(split):
    wrappers = [partial(FromSplit, split=split)]
    return collect_from_env(gym.make_vec(TABLE_ID, 2, wrappers=wrappers, spec="spec.toml", budget=BUDGET))


COLLECTORS = [
    *(partial(collect_from_run, spec) for spec in ["table:spec.toml", *PLUGIN_FACTORIES]),
    collect_from_wrapper,
    collect_from_vector,
    lambda split: collect_from_env(FromSplit(make_problem("nested", budget=BUDGET), split)),
    lambda split: collect_from_env(make_problem("shared", budget=BUDGET, split=split)),
]


@pytest.mark.filterwarnings("ignore:.*values are equal")
@settings(derandomize=True, max_examples=4, deadline=None, database=None)
@given(st.sampled_from(list(SPECS)), st.integers(80, 160), st.integers(0, 1000))
@example("tasks", 96, 0)
@example("related", 96, 0)
@example("time", 96, 0)
def test_test_rows_appear_only_in_test_split(kind, row_count, seed):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_table(kind, row_count, seed)
        test_rows = list_test_rows()
        for collect in COLLECTORS:
            assert collect("test") <= test_rows
            for split in ("practice", "gate", "bench"):
                assert collect(split).isdisjoint(test_rows)


@pytest.mark.parametrize("spec", ["table:spec.toml", "plain", "nested"])
def test_bench_uses_all_rows_on_request_or_for_small_table(working_directory, spec):
    write_table("shuffled")
    assert collect_from_run(spec, "bench", all_rows=True) & list_test_rows()
    Path("small").mkdir()
    with chdir("small"):
        write_table("shuffled", row_count=8)
        assert len(collect_from_run(spec, "bench")) > BUDGET
        with pytest.raises(InputError, match=r"development half .* too small"):
            collect_from_run(spec, "practice")


@pytest.mark.parametrize("spec", ["table:spec.toml", "plain"])
def test_specialist_experience_excludes_test_tasks(working_directory, spec):
    write_table("related")
    Path("study.toml").write_text(SPECIALIST.format(spec, spec))
    run_cli("practice", "study.toml", "-o", "run")
    test_sites = {row % 4 for row in list_test_rows()}
    experience = [
        y for task in json.loads(Path("run/experience.json").read_text())["tasks"] for y in task["ys"]
    ]
    related = make_problem(spec, budget=BUDGET, split="practice").task.related.y
    for rows in (experience, related):
        assert {row % 4 for row in rows} == {0, 1, 2, 3} - test_sites
    assert json.loads(Path("run/manifest.json").read_text())["objectives"][spec]["rows"] == "test"


def test_plugin_bench_reports_development_rows(working_directory):
    write_table("shuffled")
    assert (
        "development rows" in run_cli("bench", "-prandom", "-fplain", "--budget", BUDGET, "-o", "run").stdout
    )
    assert list_test_rows().isdisjoint(
        y for line in read_json_lines("run/episodes.jsonl") for y in line["ys"]
    )


def test_wrappers_of_shared_table_use_their_own_splits(working_directory):
    write_table("shuffled")
    table = gym.make(TABLE_ID, spec="spec.toml", budget=BUDGET)
    training, testing = FromSplit(table, "practice"), FromSplit(table, "test")
    assert collect_from_env(training).isdisjoint(list_test_rows())
    assert collect_from_env(testing) <= list_test_rows()


def test_study_rejects_specs_with_inconsistent_splits(working_directory):
    write_table("time")
    Path("by_time.toml").write_text(Path("spec.toml").read_text())
    write_table("shuffled")
    study = 'model = "files:replies"\nbudget = 4\n[practice]\nproblems = "table:spec.toml"\n[evaluate]\n'
    Path("study.toml").write_text(study + 'problems = "table:by_time.toml"')
    assert "test rows of table:by_time.toml" in run_cli("run", "study.toml", "--dry-run", exit_code=2).stderr
    Path("by_time.toml").write_text(Path("spec.toml").read_text().replace("minimize", "maximize"))
    run_cli("run", "study.toml", "--dry-run")
