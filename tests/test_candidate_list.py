"""Tables as benchmarks: projection, resampling, the deployed row and the development/test split."""

import json
import runpy

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from table_files import REAL_SPEC_PATHS, REPOSITORY_ROOT, make_csv, requires_real_tables, write_spec

from bbo_env.errors import InputError
from bbo_env.goals import OptimizationConfig
from bbo_env.history import History
from bbo_env.policies import make_policy, run_episode
from bbo_env.space import Space
from bbo_env.space.nearest_neighbors import NearestCandidateIndex
from bbo_env.splits import instance_numbers
from bbo_env.tables.benchmark.candidates import AggregatedCandidates
from bbo_env.tables.benchmark.env import CandidateListEnv

SYNTHETIC_SPEC_PATH = REPOSITORY_ROOT / "examples/tables/synthetic_rewards.toml"
SPEC = 'minimize = "y"\nfactors = ["a"]\n'
PARABOLA_ROWS = [[a, (a - 7) ** 2] for a in range(30)]


def make_table_env(directory, header, rows, spec=SPEC, budget=5, partition="all"):
    return CandidateListEnv(write_spec(directory, make_csv(header, rows), spec), budget, partition)


def run_random_episode(env, instance=0):
    return run_episode(env, make_policy("random"), instance)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(1, 5), st.booleans())
def test_projection_equals_brute_force(seed, count, dim, on_grid):
    rng = np.random.default_rng(seed)
    spans = 10.0 ** rng.integers(-9, 9, dim)
    space = Space([(span, 2 * span) for span in spans])
    unit = rng.random((count + 20, dim))
    unit = (4 * unit).round() / 4 if on_grid else unit  # a grid has many equidistant points
    points, available = space.from_unit(unit), rng.random(count) < rng.random()
    neighbor_index, remaining = NearestCandidateIndex(space, points[:count]), set(np.flatnonzero(available))
    for proposal in rng.choice(range(count, count + 20), min(20, len(remaining))):
        distances = {row: np.linalg.norm(unit[row] - unit[proposal]) for row in remaining}
        nearest = min(remaining, key=lambda row: (round(distances[row], 10), row))
        assert neighbor_index.take_nearest(points[proposal], available) == nearest
        remaining.remove(nearest)


def test_repeated_proposal_gets_a_new_row_each_time(tmp_path):
    env = make_table_env(tmp_path, "a,y", PARABOLA_ROWS, budget=10)
    env.reset(seed=0)
    steps = [env.step(np.array([7.0])) for _ in range(10)]
    x, y = steps[-1][0]["x"][:, 0], steps[-1][0]["y"]
    assert len(set(x)) == 10 and (y == (x - 7) ** 2).all()
    assert [step[4]["distance"] for step in steps] == pytest.approx(sorted(abs(x - 7) / 29))
    assert sum(step[1] for step in steps) == -y.min()


def test_instances_are_reproducible_and_distinct():
    env = gym.make("bbo/CandidateList-v0", spec=SYNTHETIC_SPEC_PATH).unwrapped
    assert run_random_episode(env, 1) == run_random_episode(CandidateListEnv(SYNTHETIC_SPEC_PATH), 1)
    assert run_random_episode(env, 1).optimum != run_random_episode(env, 2).optimum


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_env_passes_gymnasium_checker():
    check_env(gym.make("bbo/CandidateList-v0", spec=SYNTHETIC_SPEC_PATH).unwrapped, skip_render_check=True)


def test_synthetic_example_matches_its_generator():
    table = runpy.run_path(SYNTHETIC_SPEC_PATH.with_name("make_synthetic.py"))["synthetic_table"]()
    assert (
        table.to_csv(index=False, lineterminator="\n") == SYNTHETIC_SPEC_PATH.with_suffix(".csv").read_text()
    )
    values, slacks = CandidateListEnv(SYNTHETIC_SPEC_PATH).candidates.compute_mean_outcomes()[1]
    assert slacks[values.argmin()] < 0  # the constraint is active


def test_table_too_small_for_budget_is_rejected(tmp_path):
    with pytest.raises(InputError, match="too small for a budget of 5: it has 4 different settings"):
        make_table_env(tmp_path, "a,y", PARABOLA_ROWS[:4])
    with pytest.raises(InputError, match=r"The test half of .* too small for a budget of 12"):
        make_table_env(tmp_path, "a,y", PARABOLA_ROWS, budget=12, partition="test")
    env = make_table_env(tmp_path, "a,y", PARABOLA_ROWS[:8])
    assert all(len(run_random_episode(env, instance).xs) == 5 for instance in range(30))


def test_maximizing_negated_outcome_selects_the_same_rows(tmp_path):
    low = run_episode(make_table_env(tmp_path, "a,y", PARABOLA_ROWS * 2), make_policy("coordinate"), 0)
    env = make_table_env(tmp_path, "a,y", [[a, -y] for a, y in PARABOLA_ROWS * 2], SPEC.replace("min", "max"))
    high = run_episode(env, make_policy("coordinate"), 0)
    assert (low.xs, low.regret, low.maximize) == (high.xs, high.regret, not high.maximize)


def test_missing_outcomes_are_excluded_and_counted(tmp_path):
    env = make_table_env(
        tmp_path, "a,y", [[-1, ""], [-2, "NaN"], [-3, "failed"], [-4, "#DIV/0!"], *PARABOLA_ROWS]
    )
    assert env.candidates.x.min() == 0
    assert "4 of 34 rows left out" in env.notes[0]


def test_rows_outside_declared_space_are_excluded_and_counted(tmp_path):
    env = make_table_env(tmp_path, "a,y", PARABOLA_ROWS, 'minimize = "y"\n[factors]\na = { high = 19 }')
    assert len(env.candidates) == 20 and "10 of 30 rows left out: outside" in env.notes[0]


def test_zero_is_rejected_on_a_log_scale(tmp_path):
    with pytest.raises(InputError, match="row 2, column 'a': '0' is not positive, which a log scale"):
        make_table_env(tmp_path, "a,y", PARABOLA_ROWS, 'minimize = "y"\n[factors]\na = { log = true }')


def test_constant_boolean_and_categorical_factors_keep_declared_order(tmp_path):
    rows = [[5, ["True", "FALSE", "true"][i % 3], "pqrst"[i % 5] + " " * (i % 2), i] for i in range(30)]
    env = make_table_env(tmp_path, "x1,x10,x2,y", rows, 'minimize = "y"\nfactors = ["x2", "x10", "x1"]')
    levels = [(name, factor.values) for name, factor in env.task.space.factors.items()]
    assert levels == [("x2", tuple("pqrst")), ("x10", (False, True)), ("x1", None)]
    assert len(run_random_episode(env).xs) == 5
    assert (
        len(
            run_random_episode(
                make_table_env(tmp_path, "x1,x10,x2,y", rows, 'minimize = "y"\nfactors = ["x2", "x10"]')
            ).xs
        )
        == 5
    )


def test_replicates_are_aggregated_by_weighted_mean(tmp_path):
    env = make_table_env(
        tmp_path, "a,y,w", [[1, 10, 1], [2, 0.1, 3], [1, 20, 3], [3, 5, 0]], SPEC + 'weight = "w"', 1
    )
    assert env.candidates.compute_mean_outcomes()[1].tolist() == [[17.5, 0.1]]
    with pytest.raises(InputError, match="row 3, column 'w': '-3' is not a weight"):
        make_table_env(tmp_path, "a,y,w", [[1, 10, 1], [2, 1, -3]], SPEC + 'weight = "w"', 1)


@pytest.mark.parametrize("replicate_count", [1, 2])
def test_rows_are_resampled_within_their_stratum(replicate_count):
    setting_ids = np.repeat(np.arange(41), replicate_count)
    y = setting_ids.astype(float)
    rows = History.from_scores(OptimizationConfig(), y[:, None], y, np.empty((len(y), 0)))
    candidates = AggregatedCandidates(rows, setting_ids, np.ones(len(y)), (y == 17).astype(int))
    rng = np.random.default_rng(0)
    present = np.array([candidates.draw_bootstrap_sample(rng)[0] for _ in range(500)])
    assert np.flatnonzero(present.all(axis=0)).tolist() == [17]  # the only setting of its stratum
    assert present.sum(axis=1).mean() == pytest.approx(candidates.compute_expected_sample_size(), rel=0.02)


DEPLOYED_SPEC = SPEC + 'constraints = ["c >= 0"]\nbaseline = "live"'


def test_deployed_row_is_a_warm_start_and_a_fallback(tmp_path):
    env = make_table_env(
        tmp_path, "a,y,c,live", [[a, a, a - 10, int(a == 12)] for a in range(40)], DEPLOYED_SPEC
    )
    assert env.task.earlier.x.tolist() == [[12]] and 12 not in env.candidates.x
    env.reset(seed=0)
    env.step(np.array([0.0]))
    assert env.best == 12
    observation = env.step(np.array([39.0]))[0]
    assert env.best == 12 < observation["y"][1]  # the fallback also outranks a worse feasible proposal
    assert (
        10 <= env.instance.optimum <= 12 and env.instance.scale == env.instance.worst - env.instance.optimum
    )


@pytest.mark.parametrize(
    ("deployed_values", "message"),
    [
        ({3}, r"deployed row \(row 5\) is infeasible"),
        ({12, 13}, "2 of 30 rows marked as deployed"),
        (set(), "marks no row"),
    ],
)
def test_invalid_deployed_row_error_names_the_cause(tmp_path, deployed_values, message):
    with pytest.raises(InputError, match=message):
        make_table_env(
            tmp_path, "a,y,c,live", [[a, a, a - 10, a in deployed_values] for a in range(30)], DEPLOYED_SPEC
        )


def test_table_with_only_the_deployed_row_is_rejected(tmp_path):
    with pytest.raises(InputError, match="it has 0 different settings"):
        make_table_env(tmp_path, "a,y,c,live", [[1, 1, 1, 1]], DEPLOYED_SPEC)


def test_table_without_feasible_row_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"no feasible row: none meets y <= -1 \(the best is 0\)"):
        make_table_env(tmp_path, "a,y", PARABOLA_ROWS, SPEC + 'constraints = ["y <= -1"]')


def test_missing_the_only_feasible_row_gives_maximum_regret(tmp_path):
    env = make_table_env(tmp_path, "a,y", PARABOLA_ROWS, SPEC + 'constraints = ["y <= 0"]')
    assert {run_random_episode(env, instance).regret for instance in range(40)} == {0, 1}


def test_halves_have_disjoint_settings(tmp_path):
    partitions = [
        make_table_env(tmp_path, "a,y", PARABOLA_ROWS * 2, partition=partition)
        for partition in ("development", "test")
    ]
    assert sorted(np.concatenate([env.candidates.x[:, 0] for env in partitions])) == list(range(30))
    assert partitions[0].task.space.factors == partitions[1].task.space.factors


def test_time_split_keeps_later_rows_out_of_development(tmp_path):
    rows = [[a, 1, f"{30 - a}/03/2024"] for a in range(30)] + [[29, 1000, "31/03/2024"]]
    early, late = (
        make_table_env(tmp_path, "a,y,t", rows, SPEC + 'time = "t"', 5, p) for p in ("development", "test")
    )
    assert (
        early.candidates.x[:, 0].tolist() == list(range(15, 30))
        and early.candidates.compute_mean_outcomes()[1].max() == 1
    )
    assert late.candidates.x[:, 0].tolist() == list(range(15))


def test_fingerprint_depends_on_table_and_spec(tmp_path):
    first = make_table_env(tmp_path, "a,y", PARABOLA_ROWS).fingerprint
    assert (
        first
        == make_table_env(tmp_path, "a,y", PARABOLA_ROWS, SPEC + "# a comment", partition="test").fingerprint
    )
    assert first != make_table_env(tmp_path, "a,y", PARABOLA_ROWS[1:]).fingerprint
    assert first != make_table_env(tmp_path, "a,y", PARABOLA_ROWS, SPEC.replace("min", "max")).fingerprint


def test_bench_partition_excludes_test_half_if_table_can_be_split(tmp_path):
    split, whole = (
        make_table_env(tmp_path, "a,y", PARABOLA_ROWS, budget=budget, partition="bench") for budget in (5, 12)
    )
    assert (split.rows, len(split.candidates), whole.rows, len(whole.candidates)) == (
        "development",
        15,
        "all",
        30,
    )


def test_relative_constraint_uses_the_control_of_the_same_time(tmp_path):
    rows = [
        [a, a, week * (1 if a == 0 else 1.01 if a % 2 else 0.98), week, a == 0]
        for week in (1, 3)
        for a in (0, 2 * week, 2 * week + 1)
    ]
    spec = SPEC + 'constraints = ["c >= 0.99 * baseline"]\nbaseline = "live"\ntime = "week"'
    env = make_table_env(tmp_path, "a,y,c,week,live", rows, spec, 1)
    assert str(env.task.constraints[0]) == "c >= 1.98" and env.task.earlier.feasible.all()
    assert env.candidates.compute_mean_outcomes()[1][1] == pytest.approx([-0.02, 0.04, -0.02, 0.04])


def test_env_requires_one_goal_which_may_be_a_target(tmp_path):
    with pytest.raises(InputError, match="one objective, and this spec has 2"):
        make_table_env(tmp_path, "a,y,z", [[*row, 1] for row in PARABOLA_ROWS], SPEC + 'maximize = "z"')
    env = make_table_env(
        tmp_path, "a,y", PARABOLA_ROWS, 'target = { y = 10 }\nconstraints = "y > 4"\nfactors = ["a"]'
    )
    assert env.candidates.compute_mean_outcomes()[1][:, 5:12:2].T.round(9).tolist() == [
        [6, 0],
        [10, -4],
        [6, 0],
        [6, 12],
    ]


def make_task_rows(tasks):
    return [[task, a, y + 1000 * number] for number, task in enumerate(tasks) for a, y in PARABOLA_ROWS]


def test_task_receives_related_rows_and_prior(tmp_path):
    spec = 'minimize = "y"\nprior = "p.py"\ndescription = "A line"\n[factors]\na = {}\nt = { values = ["q"] }'
    (tmp_path / "p.py").write_text("first")
    env = make_table_env(tmp_path, "t,a,y", make_task_rows("pqr"), spec)
    assert (env.task.prior, env.task.description, np.bincount(env.task.related.task).tolist()) == (
        "first",
        "A line",
        [0, 30, 30],
    )
    assert len(env.candidates) == 30 and 1000 <= min(run_random_episode(env).ys) < 2000
    (tmp_path / "p.py").write_text("second")
    assert make_table_env(tmp_path, "t,a,y", make_task_rows("pqr"), spec).fingerprint != env.fingerprint


TASKS_SPEC = 'minimize = "y"\ntasks = "t"\nfactors = ["a", "t"]\n'


def test_instance_has_one_task_and_halves_have_disjoint_tasks(tmp_path):
    partitions = [
        make_table_env(tmp_path, "t,a,y", make_task_rows("pqrstuvw"), TASKS_SPEC, partition=partition)
        for partition in ("development", "test")
    ]
    assert (
        sorted(partitions[0].tasks + partitions[1].tasks) == list("pqrstuvw") and partitions[0].task.dim == 1
    )
    for env, split in zip(partitions, ("practice", "test"), strict=True):
        numbers = instance_numbers(split, 3, 4)
        assert sorted(map(env.task_of, numbers)) == list(env.tasks)
        for number in numbers:
            assert {"pqrstuvw"[int(y // 1000)] for y in run_random_episode(env, number).ys} == {
                env.task_of(number)
            }


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (make_task_rows("p"), "holds only 'p', and `tasks` needs two"),
        (make_task_rows("pq")[:33], "The task 'q' of .* is too small"),
        ([[t, a + 100 * (t == "q"), y] for t, a, y in make_task_rows("pq")], "share no range of 'a'"),
        ([[t, f"{t}{a}", y] for t, a, y in make_task_rows("pq")], "share no levels of 'a'"),
    ],
    ids=["one", "small", "ranges", "levels"],
)
def test_unsuitable_tasks_are_rejected(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        make_table_env(tmp_path, "t,a,y", rows, TASKS_SPEC)


def test_tasks_are_split_by_start_time_or_else_shuffled(tmp_path):
    def get_development_tasks(get_start_day):
        rows = [[*row, get_start_day(row[0])] for row in make_task_rows("pqrs")]
        return make_table_env(
            tmp_path, "t,a,y,day", rows, TASKS_SPEC + 'time = "day"', partition="development"
        ).tasks

    assert get_development_tasks("srqp".index) == ("r", "s") and len(get_development_tasks(len)) == 2


def test_task_with_partial_range_gets_a_note(tmp_path):
    assert (
        "such as 'r', have only part"
        in make_table_env(tmp_path, "t,a,y", make_task_rows("pqr")[:70], TASKS_SPEC).notes[0]
    )


SETTING_COUNTS = {
    "agnp": 164, "arylation_cost": 1728, "config_ss_j": 3840, "crossed_barrel": 600,
    "lnp3": 768, "perovskite": 94, "reizman_suzuki": 81, "vapdiff_crystal": 918,
}  # fmt: skip


@requires_real_tables
@pytest.mark.parametrize("spec", REAL_SPEC_PATHS, ids=lambda path: path.stem)
def test_real_table_halves_contain_all_settings(spec):
    sizes = [len(CandidateListEnv(spec, rows=partition).candidates) for partition in ("development", "test")]
    assert sum(sizes) == SETTING_COUNTS[spec.stem]


@requires_real_tables
def test_bench_command_runs_all_real_tables(tmp_path):
    from bbo_env.cli import main

    problems = [word for spec in REAL_SPEC_PATHS for word in ("-f", f"table:{spec}")]
    arguments = ["bench", "-p", "random", *problems, "--instances", "2", "--out", str(tmp_path / "run")]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    episodes = list(map(json.loads, (tmp_path / "run/episodes.jsonl").read_text().splitlines()))
    assert len(episodes) == 16
    assert all(len(line["xs"]) == 20 and 0 <= line["regret"] <= 1 for line in episodes)


def test_environment_reports_units_of_numeric_columns(tmp_path):
    rows = "".join(f"{10 * index} min,{index}.5%,{index % 3}\n" for index in range(1, 9))
    (tmp_path / "runs.csv").write_text(f"duration,yield,stage\n{rows}")
    (tmp_path / "spec.toml").write_text(
        'table = "runs.csv"\nmaximize = "yield"\nfactors = ["duration", "stage"]'
    )
    assert CandidateListEnv(tmp_path / "spec.toml", budget=2).units == {"duration": "min", "yield": "%"}
