"""`default` optimises over the projected points, when rules or a candidate list restrict the settings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bbo_env.protocols.campaign.suggest import suggest_next

OPTIMUM = np.array([0.2, 0.5, 0.3])


@pytest.mark.parametrize("restriction", ['rules = ["a + b + c == 1"]', 'candidates = "allowed.csv"'])
def test_default_policy_converges_on_mixture_optimum(restriction, working_directory):
    mixtures = np.random.default_rng(0).dirichlet(np.ones(3), 3000).round(4)
    pd.DataFrame(mixtures, columns=list("abc")).to_csv("allowed.csv", index=False)
    factors = "".join(f"{name} = {{ low = 0, high = 1 }}\n" for name in "abc")
    Path("spec.toml").write_text(f'table = "runs.csv"\nminimize = "y"\n{restriction}\n[factors]\n{factors}')
    rows = []
    for _ in range(4):
        batch = suggest_next("spec.toml", 4).settings
        rows += [setting | {"y": np.sum((list(setting.values()) - OPTIMUM) ** 2)} for setting in batch]
        pd.DataFrame(rows).to_csv("runs.csv", index=False)
    assert min(row["y"] for row in rows) < 1e-3
