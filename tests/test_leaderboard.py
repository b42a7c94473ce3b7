"""The leaderboard page and the README's figures agree with benchmarks/leaderboard.csv."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def leaderboard():
    return SimpleNamespace(**runpy.run_path(str(REPOSITORY_ROOT / "benchmarks" / "leaderboard.py")))


def test_page_is_generated_from_results_file(leaderboard):
    expected = leaderboard.format_page(leaderboard.read_results())
    assert leaderboard.PAGE_PATH.read_text(encoding="utf-8") == expected


def test_results_file_has_instance_counts_of_commands(leaderboard):
    results = leaderboard.read_results()
    for section in leaderboard.SECTIONS.values():
        expected = dict.fromkeys(leaderboard.FAST_POLICIES, section.instance_count) | section.slow_policies
        arms = leaderboard.rank_section(section, results).arms
        assert {arm.arm: arm.min_instances for arm in arms} == expected
        assert len({arm.problems for arm in arms}) == 1


def test_readme_figures_agree_with_results_file(leaderboard):
    readme = " ".join((REPOSITORY_ROOT / "README.md").read_text(encoding="utf-8").split())
    results = leaderboard.read_results()
    rankings = {name: leaderboard.rank_section(item, results) for name, item in leaderboard.SECTIONS.items()}
    arms = {arm.arm: arm for arm in rankings["production"].arms}

    def format_ratio(section_name, rival):
        return f"{rankings[section_name].get_comparison('default', rival).ratio:.2f}"

    for expected in [
        f"{format_ratio('production', 'optuna-gp')} of Optuna GP's regret, in "
        f"{arms['default'].cpu_seconds / arms['optuna-gp'].cpu_seconds:.2f} of its time, and "
        f"{format_ratio('production', 'ax')} of Ax's",
        f"{arms['optuna-gp'].min_instances} instances and {arms['ax'].min_instances} instance of each",
        f"{format_ratio('mixint', 'optuna-gp')} of Optuna GP's regret with integer factors",
        f"{format_ratio('few-constraints', 'optuna-gp')} of Optuna GP's with one or three constraints",
        f"{format_ratio('noisy', 'ngopt')} of NGOpt's under noise",
        f"beats it on {leaderboard.count_lost_problems(rankings['noisy'])} of 30 functions",
        f"a constraint in {arms['default'].violation_rate:.0%} of its evaluations",
    ]:
        assert expected in readme
