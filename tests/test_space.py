"""Factor validation, and the encoding of a search space as a box."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bbo_env.errors import InputError
from bbo_env.space import Space

PROPERTY_SETTINGS = settings(derandomize=True, deadline=None, max_examples=150)


def make_range_strategy(numbers, **options):
    bounds = st.lists(numbers, min_size=2, max_size=2).map(sorted)
    return bounds.map(lambda pair: {"low": pair[0], "high": pair[1], **options})


def make_levels_strategy(elements):
    return st.lists(elements, min_size=1, max_size=5, unique=True).map(lambda values: {"values": values})


TENTHS = st.integers(-1000, 1000).map(lambda n: n / 10)
FACTORS = st.one_of(
    make_range_strategy(st.floats(-1e12, 1e12)),
    make_range_strategy(st.floats(3e-10, 7e-10)),
    make_range_strategy(st.floats(1e-9, 1e9), log=True),
    st.sampled_from([0.1, 0.25, 1, 7]).flatmap(lambda step: make_range_strategy(TENTHS, step=step)),
    make_range_strategy(st.integers(1, 1000), step=1, log=True),
    make_levels_strategy(TENTHS),
    make_levels_strategy(st.text(max_size=3)),
    make_levels_strategy(st.booleans()),
)
SPACES = st.lists(FACTORS, min_size=1, max_size=4).map(
    lambda factors: Space({f"f{9 - i}": factor for i, factor in enumerate(factors)})
)


def sample_proposals(space, seed):
    """Return points inside and outside the box, and its lower and upper corners."""
    unit = np.random.default_rng(seed).uniform(-0.5, 1.5, (6, space.dim))
    return np.vstack([space.from_unit(unit), space.lower, space.upper])


@PROPERTY_SETTINGS
@given(SPACES, st.integers(0, 99))
def test_snap_is_idempotent_and_within_bounds(space, seed):
    points = sample_proposals(space, seed)
    snapped = space.snap(points)
    assert np.array_equal(points, sample_proposals(space, seed))
    assert np.clip(snapped, space.lower, space.upper) == pytest.approx(snapped, rel=1e-12)
    assert np.array_equal(space.snap(snapped), snapped)
    assert np.array_equal([space.snap(point) for point in points], snapped)


@PROPERTY_SETTINGS
@given(SPACES, st.integers(0, 99))
def test_decode_gives_valid_setting_and_round_trips(space, seed):
    for point in space.snap(sample_proposals(space, seed)):
        setting = space.decode(point)
        assert list(setting) == list(space.factors)
        assert space.encode(setting) == pytest.approx(point, rel=1e-9, abs=1e-12)
        for value, factor in zip(setting.values(), space.factors.values(), strict=True):
            assert value in factor.values if factor.values else factor.low <= value <= factor.high
            if factor.step:
                steps = (value - factor.low) / factor.step
                assert steps == pytest.approx(round(steps), abs=1e-6)


@PROPERTY_SETTINGS
@given(SPACES, st.integers(0, 99))
def test_samples_are_snapped_and_round_trip_through_unit_cube(space, seed):
    points = space.sample(np.random.default_rng(seed), 5)
    unit = space.to_unit(points)
    assert np.array_equal(space.snap(points), points)
    assert ((unit >= 0) & (unit <= 1 + 1e-12)).all()
    assert (
        np.abs(space.from_unit(unit) - points) <= 1e-12 * (np.abs(space.lower) + np.abs(space.upper))
    ).all()


def test_snap_keeps_last_step_within_bounds():
    space = Space({"share": {"low": 0, "high": 0.3, "step": 0.1}})
    assert space.snap(space.upper) <= space.upper


def test_stepped_factor_decodes_to_exact_decimals():
    space = Space({"share": {"low": 0, "high": 1, "step": 0.1}, "trees": {"low": 10, "high": 50, "step": 10}})
    assert repr(space.decode(np.array([0.31, 33.0]))) == "{'share': 0.3, 'trees': 30}"


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        ((2, 1), "above high"),
        ((0, np.inf), "finite"),
        ((1, 2, 3), "a pair"),
        ({"low": 0}, "give `low` and `high`"),
        ({"low": 0, "hihg": 1}, "Did you mean 'high'"),
        ({"low": 0, "high": 1, "log": True}, "requires positive numeric values, got low=0"),
        ({"values": ["a", "a"]}, "duplicate level"),
        ({"values": [1, 2], "step": 1}, "cannot be combined"),
    ],
)
def test_invalid_factor_raises_error_with_factor_name(factor, message):
    with pytest.raises(InputError, match=f"'rate'.*{message}"):
        Space({"rate": factor})
