"""Labels and options in policy specs."""

from pathlib import Path

import pytest

from bbo_env.errors import InputError
from bbo_env.policies.registry import PolicySpec, make_policy, parse_policy_spec, requires_model

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("random", ("", "random", "")),
        ("tpe5=optuna-tpe[n_startup_trials=5]", ("tpe5", "optuna-tpe", "n_startup_trials=5")),
        ('default[a=["x:y[1]"]]', ("", "default", 'a=["x:y[1]"]')),
        ("exec:run --rate=1 a[0]", ("", "exec:run --rate=1 a[0]", "")),
        ("fast=exec:run --rate=1", ("fast", "exec:run --rate=1", "")),
        ("program:rate=1/best[2]", ("", "program:rate=1/best[2]", "")),
        ("runs[1]/policy.py:Mine", ("", "runs[1]/policy.py:Mine", "")),
        ("a=runs[1]/policy.py:Mine[b=[1]]", ("a", "runs[1]/policy.py:Mine", "b=[1]")),
    ],
)
def test_spec_is_split_into_label_target_and_options(spec, expected):
    assert parse_policy_spec(spec) == PolicySpec(*expected)


def test_existing_path_with_equals_sign_has_no_label():
    Path("rate=1.py").touch()
    assert parse_policy_spec("rate=1.py:Mine") == PolicySpec("", "rate=1.py:Mine")


def test_options_of_default_set_its_config():
    config = make_policy('default[disabled_strategies=["learned_optimizer"], log_ei.fantasy_count=8]').config
    assert (config.disabled_strategies, config.log_ei.fantasy_count) == ({"learned_optimizer"}, 8)


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ("default[disabled_strategy=[]]", "Did you mean 'disabled_strategies'"),
        ("default[max_fantasy_points=0]", "max_fantasy_points"),
        ("default[name=text]", "TOML syntax"),
        ("llm[strategy='text']", "takes no options"),
        ("policy.py:Mine[rat=1]", "Did you mean 'rate'"),
        ("policy.py:Mine[rate='high']", "invalid options"),
    ],
)
def test_invalid_option_is_refused(spec, expected_message):
    Path("policy.py").write_text("class Mine:\n    def __init__(self, rate=1):\n        float(rate)\n")
    with pytest.raises(InputError, match=expected_message):
        make_policy(spec)


def test_labelled_model_policy_requires_model():
    assert requires_model("plain=llm")
    assert not requires_model("llm=random")
