"""The ranking of arms over several problems, computed from per-episode records."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from bbo_env.protocols.report.analysis.problem_scores import NO_OPTIMUM, NO_RESULT, EpisodeResult
from bbo_env.protocols.report.analysis.ranking import rank_arms
from bbo_env.protocols.report.ranking_figures import find_unseparated_groups


def make_results(regrets):
    """Build records from `regrets[problem][arm]`, which has one value for each instance."""
    return [
        EpisodeResult(arm, problem, instance, regret)
        for problem, regrets_by_arm in regrets.items()
        for arm, values in regrets_by_arm.items()
        for instance, regret in enumerate(values)
    ]


def draw_regrets(scales, problem_count, seed=0, instance_count=10):
    rng = np.random.default_rng(seed)
    return {
        f"problem {index}": {
            arm: scale * rng.lognormal(0, 0.5, instance_count) for arm, scale in scales.items()
        }
        for index in range(problem_count)
    }


def test_score_is_the_geometric_mean_of_floored_shares():
    regrets = {"p": {"a": [1, 3], "random": [4, 4]}, "q": {"a": [0, 0], "random": [5, 7]}}
    first, second = rank_arms(make_results(regrets)).arms
    assert (first.arm, first.score) == ("a", pytest.approx((0.5 * 0.01) ** 0.5))
    assert (second.score, second.low, second.high, second.mean_rank) == (1, 1, 1, 2)


def test_first_arm_is_the_reference_without_random():
    ranking = rank_arms(make_results({"p": {"b": [4], "a": [1]}}))
    assert (ranking.reference, ranking.arms[0].score, ranking.arms[0].low) == ("b", pytest.approx(0.25), None)


def test_bootstrap_is_paired():
    difficulties = np.array([1, 10, 100, 1000])
    row = rank_arms(make_results({"p": {"a": difficulties / 2, "random": difficulties}})).arms[0]
    assert (row.low, row.high) == pytest.approx((0.5, 0.5))


def test_interval_covers_the_true_score():
    rows = [
        rank_arms(make_results(draw_regrets({"a": 0.3, "random": 1}, 3, seed, 20))).arms[0]
        for seed in range(60)
    ]
    assert 51 <= sum(row.low <= 0.3 <= row.high for row in rows) < 60


def test_arm_is_scored_on_the_episodes_that_it_ran():
    regrets = {
        "p": {"a": [1, 1], "b": [1, 1, 50], "random": [2, 2, 96]},
        "q": {"b": [1, 1, 1], "random": [1, 1, 1]},
    }
    ranking = rank_arms(make_results(regrets))
    row, pair = ranking.arms[0], ranking.comparisons[0]
    assert (row.arm, row.score, row.problems, row.max_instances) == ("a", pytest.approx(0.5), 1, 2)
    assert (pair.against, pair.ratio, pair.wins, pair.ties) == ("b", 1, 0, 1)


def test_mean_ranks_and_tests_agree_with_scipy():
    regrets = draw_regrets({"random": 1, "a": 0.2, "b": 0.97}, 12)
    means = np.array([[values.mean() for values in problem.values()] for problem in regrets.values()])
    ranking = rank_arms(make_results(regrets))
    mean_ranks = {row.arm: row.mean_rank for row in ranking.arms}
    assert [mean_ranks[arm] for arm in ("random", "a", "b")] == pytest.approx(
        stats.rankdata(means, axis=1).mean(0)
    )
    pair = next(pair for pair in ranking.comparisons if (pair.arm, pair.against) == ("a", "random"))
    assert pair.p == pytest.approx(stats.wilcoxon(np.log(means[:, 1] / means[:, 0])).pvalue)
    assert pair.holm == pytest.approx(3 * pair.p)
    assert find_unseparated_groups(ranking, list(mean_ranks)) == [(1, 2)]


def test_episode_without_a_result_is_penalised():
    ranking = rank_arms(make_results({"p": {"a": [0, None], "random": [3, 1]}}))
    row = ranking.arms[1]
    assert (row.arm, row.score, row.unscored, row.mean_rank) == ("a", pytest.approx(1.5), 1, 2)


def test_problem_without_an_optimum_counts_only_in_the_mean_rank():
    results = make_results({"p": {"a": [1], "random": [2]}, "empty": {"a": [None], "random": [None]}})
    results += [EpisodeResult("a", "q", 0, None, best=-1), EpisodeResult("random", "q", 0, None, best=-2)]
    ranking = rank_arms(results)
    assert ranking.omitted_problems == {"q": NO_OPTIMUM, "empty": NO_RESULT}
    assert (ranking.arms[0].score, ranking.arms[0].mean_rank) == (pytest.approx(0.5), 1.5)


def test_reference_without_regret_gives_finite_scores():
    ranking = rank_arms(make_results({"p": {"a": [0, 0], "b": [0, 1], "random": [0, 0]}}))
    assert [row.score for row in ranking.arms] == pytest.approx([1, 1, 100])
    assert ranking.solved_problems == ["p"]


def test_anytime_curve_decreases_to_the_score():
    results = [
        replace(result, regret_curve=(None, 3 * result.regret, result.regret))
        for result in make_results(draw_regrets({"a": 0.3, "random": 1}, 3))
    ]
    for row in rank_arms(results).arms:
        assert row.curve[0] > row.curve[1] > row.curve[2] == pytest.approx(row.score)


@pytest.mark.parametrize("results", [[], 2 * make_results({"p": {"a": [1]}})])
def test_empty_or_repeated_records_are_rejected(results):
    with pytest.raises(ValueError, match="results has"):
        rank_arms(results)
