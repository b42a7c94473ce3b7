"""Each command either uses a spec key, or reports that the key does not apply."""

import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from table_files import make_csv

from bbo_env.cli import main
from bbo_env.errors import InputError
from bbo_env.policies import make_policy, run_episode
from bbo_env.protocols.campaign.report.write import CampaignReport
from bbo_env.tables.benchmark.env import CandidateListEnv
from bbo_env.tables.spec import TableSpec

pytestmark = pytest.mark.usefixtures("working_directory")

BASE_SPEC = {"table": '"runs.csv"', "factors": '["a", "b"]', "maximize": '"y"'}
KEY_VALUES = {
    "table": '"other.csv"',
    "factors": '["a"]',
    "maximize": '"z"',
    "minimize": '"z"',
    "target": "{ z = 0.5 }",
    "constraints": '["z <= 0.6"]',
    "baseline": '"control"',
    "strata": '["site"]',
    "weight": '"users"',
    "errors": '{ y = "se" }',
    "time": '"day"',
    "time_format": '"%Y-%d-%m"',
    "tasks": '"lot"',
    "candidates": '"other.csv"',
    "rules": '["a + b <= 0.5"]',
    "budget": "5",
    "description": '"A made-up response"',
    "prior": '"prior.py"',
    "words": "{ failed = 3 }",
    "columns": '["b", "a", "y"]',
    "sheet": '"Runs"',
    "decimal": '","',
}
CONTEXT_KEYS = ["weight", "errors", "strata", "time", "baseline", "constraints"]


def write_table(name, rng):
    """Write eight settings with at least two replicates each, whose outcomes depend on every column."""
    rows = []
    for number, (a, b) in enumerate([*rng.random((8, 2)).round(2)] * 2):
        day, site, lot = (1 + number * 5 % 3, number // 3 % 2, number // 8)
        y = 3 * a + b + day + 2 * site + lot + rng.normal(0, 0.2)
        metadata = [number % 8 == 0, f"2026-0{day}-0{1 + day % 3}", site, lot, 10 ** (number % 3)]
        rows.append([a, b, round(y, 3), a * (number % 8 > 0), *metadata, 0.1 + number % 5])
    rows.append([0.5, 0.5, "failed", 0.1, *rows[1][4:]])
    Path(name).write_text(make_csv("a,b,y,z,control,day,site,lot,users,se", rows))


def run_suggest():
    result = CliRunner().invoke(main, ["suggest", "spec.toml", "--explain", "--json"])
    assert isinstance(result.exception, SystemExit | InputError | None)
    return result.stdout, result.stderr


def run_report():
    report = CampaignReport.from_file(Path("spec.toml"), {})
    messages = " ".join(report.analysis.notes)
    report.analysis.notes.clear()
    return (report.as_json(), report.format_text()), messages


def run_benchmark():
    partitions = [CandidateListEnv("spec.toml", 1, rows) for rows in ("bench", "test")]
    episodes = [
        run_episode(env, make_policy("random"), instance) for env in partitions for instance in range(4)
    ]
    return (episodes, partitions[0].task.prior), " ".join(partitions[0].notes)


def run_with_spec(command, keys):
    Path("spec.toml").write_text("".join(f"{key} = {value}\n" for key, value in keys.items()))
    try:
        return command()
    except InputError as error:
        return None, str(error)


def test_key_values_cover_all_spec_fields():
    assert set(KEY_VALUES) == set(TableSpec.model_fields)


@pytest.mark.parametrize("command", [run_suggest, run_report, run_benchmark])
@settings(
    derandomize=True,
    max_examples=2,
    deadline=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@example(seed=0, context_keys=set(), tested_keys=list(KEY_VALUES))
@given(
    seed=st.integers(0, 1000),
    context_keys=st.sets(st.sampled_from(CONTEXT_KEYS), max_size=3),
    tested_keys=st.lists(st.sampled_from(list(KEY_VALUES)), min_size=1, max_size=1),
)
def test_spec_key_changes_the_result_or_gets_a_note(command, seed, context_keys, tested_keys):
    rng = np.random.default_rng(seed)
    write_table("runs.csv", rng)
    write_table("other.csv", rng)
    Path("prior.py").write_text("def prior(setting):\n    return 3 * setting['a'] + setting['b']\n")
    base = BASE_SPEC | {key: KEY_VALUES[key] for key in sorted(context_keys)}
    base_result, messages = run_with_spec(command, base)
    assert base_result, messages
    ignored_keys = []
    # Block effects are estimated from every replicated setting, so marking the control changes nothing.
    exempt_keys = {"baseline"} if command is run_suggest and context_keys & {"time", "strata"} else set()
    for key in sorted(set(tested_keys) - context_keys - exempt_keys):
        result, messages = run_with_spec(command, base | {key: KEY_VALUES[key]})
        if result == base_result and not re.search(rf"`{key}`[^.]*not apply", " ".join(messages.split())):
            ignored_keys.append(key)
    assert not ignored_keys
