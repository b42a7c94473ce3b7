"""Error messages for common mistakes in policy specs, policy code and table arguments."""

from pathlib import Path

import numpy as np
import pytest
from scripted import read_json_lines, run_cli

from bbo_env.errors import InputError
from bbo_env.policies import Policy, check_policy, make_policy
from bbo_env.policies.episode import run_episode
from bbo_env.problems import make_problem

pytestmark = pytest.mark.usefixtures("working_directory")

FAILING_POLICY_SOURCE = """\
class Broken:
    def reset(self, task, seed): ...
    def act(self, observation):
        return observation.x
"""


class FixedProposalPolicy(Policy):
    def __init__(self, proposal):
        self.proposal = proposal

    def act(self, observation):
        return self.proposal


@pytest.mark.parametrize("spec", ["NearBest", "policies.NearBest", "policies.py"])
def test_malformed_policy_spec_error_shows_the_expected_format(spec):
    with pytest.raises(InputError, match="module:Class"):
        make_policy(spec)


@pytest.mark.parametrize(
    ("proposal", "expected_description"),
    [(None, "None"), ({"x": 1}, "a dict"), (np.zeros((8, 1)), "shape (8, 1)")],
)
def test_invalid_act_return_value_is_described_in_the_error(proposal, expected_description):
    episode = run_episode(make_problem("quadratic", dim=8, budget=3), FixedProposalPolicy(proposal), 0)
    assert episode.error == f"act must return one point (8,) or several (n, 8): got {expected_description}."


def test_policy_exception_reports_its_line_and_fails_a_single_policy_benchmark():
    Path("broken.py").write_text(FAILING_POLICY_SOURCE)
    run_cli("bench", "-p", "broken.py:Broken", "-n", 2, "--out", "alone", exit_code=1)
    assert read_json_lines("alone/episodes.jsonl")[0]["error"].endswith(
        "no attribute 'x' (broken.py, line 4)"
    )
    assert "FAILURES" in run_cli("bench", "-p", "broken.py:Broken", "-p", "random", "-n", 2).stdout


def test_check_policy_rejects_a_policy_instance():
    with pytest.raises(InputError, match="class"):
        check_policy(make_policy("random"))


@pytest.mark.parametrize("command", [("suggest", "runs.csv"), ("bench", "-f", "table:runs.csv")])
def test_table_passed_as_spec_suggests_bbo_init(command):
    Path("runs.csv").write_text("°C,yield\n20,1\n", encoding="cp1252")
    assert "bbo init --table" in run_cli(*command, exit_code=2).stderr
