"""The statistics against published examples, scipy, enumeration and simulated null data."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bbo_env.protocols.statistics import MeanEstimate, bootstrap_interval, estimate_mean, holm, wilcoxon

# Darwin's maize, crossed minus self-fertilised, in eighths of an inch (Fisher, The Design of Experiments).
MAIZE = [49, -67, 8, 16, 6, 23, 28, 41, 14, 29, 56, 24, 75, 60, -48]
# Depression scale before and after therapy (Hollander and Wolfe, 1973), the example of R's wilcox.test.
BEFORE = np.array([1.83, 0.50, 1.62, 2.48, 1.68, 1.88, 1.55, 3.06, 1.30])
AFTER = np.array([0.878, 0.647, 0.598, 2.05, 1.06, 1.29, 1.06, 3.14, 1.29])

hypothesis_settings = settings(derandomize=True, deadline=None, max_examples=60)


def test_wilcoxon_matches_published_examples():
    maize, depression = wilcoxon(MAIZE), wilcoxon(BEFORE - AFTER)
    assert (maize.statistic, maize.method) == (24, "exact")
    assert maize.p == pytest.approx(0.04126, abs=5e-6)
    assert depression.statistic == 45 - 40  # R gives the sum of the positive ranks
    assert depression.p / 2 == pytest.approx(0.01953, abs=5e-6)  # R gives the one-sided p-value


def test_estimate_mean_matches_published_example():
    result = estimate_mean(MAIZE)  # Fisher's mean is 20.933, and its standard error 9.746
    assert (result.value, result.margin / 1.959964) == pytest.approx((20.933, 9.746), abs=1e-3)


def test_holm_matches_manual_calculation():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.02, None, 0.9]) == [pytest.approx(0.06), None, 1.0]
    assert holm([]) == []


@settings(hypothesis_settings, max_examples=10)
@given(st.lists(st.floats(0, 0.2), min_size=3, max_size=12))
def test_holm_matches_statsmodels(p_values):
    multitest = pytest.importorskip("statsmodels.stats.multitest")
    assert holm(p_values) == pytest.approx(multitest.multipletests(p_values, method="holm")[1].tolist())


@hypothesis_settings
@given(st.lists(st.integers(-40, 40), min_size=2, max_size=9, unique_by=abs), st.integers(0, 3))
def test_exact_wilcoxon_matches_enumeration_with_zeros_dropped(differences, zero_count):
    nonzero = np.array([d for d in differences if d])
    ranks = stats.rankdata(abs(nonzero))
    sums = np.array(list(product([-1, 1], repeat=len(ranks)))) @ ranks
    result = wilcoxon(differences + [0] * zero_count)
    assert result.method == "exact"
    assert result.p == pytest.approx(np.mean(abs(sums) >= abs(np.sign(nonzero) @ ranks)))


@hypothesis_settings
@given(st.lists(st.integers(-5, 8), min_size=13, max_size=40))
def test_wilcoxon_with_ties_and_zeros_matches_scipy(differences):
    differences = [*differences, 3, -3, 0]
    result = wilcoxon(differences)
    assert (result.p, result.method) == (pytest.approx(stats.wilcoxon(differences).pvalue), "normal")


def test_wilcoxon_is_exact_up_to_25_pairs():
    assert [wilcoxon(range(1, n + 1)).method for n in (25, 26)] == ["exact", "normal"]


@pytest.mark.parametrize("differences", [[], [3.0], [0.0] * 10])
def test_degenerate_differences_return_none(differences):
    assert wilcoxon(differences) is None
    assert bootstrap_interval(differences) is None


def test_estimate_mean_omits_undefined_value_or_margin():
    assert estimate_mean([]) == estimate_mean([np.nan]) == estimate_mean([1e308, 1e308]) == MeanEstimate(None)
    assert estimate_mean([2.0]) == estimate_mean([1.0, 3.0], independent=False) == MeanEstimate(2.0)


def test_bootstrap_is_deterministic_and_close_to_enumeration():
    values = np.array([-3.1, 0.4, 1.7, 2.9, 8.3, 12.2])
    resample_means = values[np.array(list(product(range(6), repeat=6)))].mean(axis=1)
    interval = bootstrap_interval(values)
    assert interval == bootstrap_interval(values)
    assert interval.method == "percentile bootstrap, 200,000 resamples"
    assert [interval.low, interval.high] == pytest.approx(
        np.quantile(resample_means, [0.025, 0.975]), abs=0.1
    )


@pytest.mark.parametrize(
    ("pair_count", "method"),
    [(2000, "percentile bootstrap, 10,000 resamples"), (2001, "normal approximation")],
)
def test_bootstrap_reports_method_used_for_large_samples(pair_count, method):
    values = np.random.default_rng(0).exponential(size=pair_count)
    interval = bootstrap_interval(values)
    assert interval.method == method
    expected = stats.norm.interval(0.95, values.mean(), stats.sem(values))
    assert (interval.low, interval.high) == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize(("pair_count", "decimals"), [(10, 9), (30, 9), (30, 0)])
def test_type_1_error_rate_is_near_significance_level(pair_count, decimals):
    first, second = np.random.default_rng(pair_count).lognormal(1, 1, (2, 2000, pair_count)).round(decimals)
    p_values = np.array([wilcoxon(differences).p for differences in first - second])
    assert 0.035 < np.mean(p_values < 0.05) < 0.065
    assert 0.02 < np.mean([min(holm(family)) < 0.05 for family in p_values.reshape(-1, 4)]) < 0.08


def test_bootstrap_coverage_is_near_confidence_level(monkeypatch):
    monkeypatch.setattr("bbo_env.protocols.statistics.RESAMPLES", 10_000)
    intervals = map(bootstrap_interval, np.random.default_rng(0).normal(size=(400, 30)))
    assert 0.90 < np.mean([interval.low < 0 < interval.high for interval in intervals]) < 0.98
