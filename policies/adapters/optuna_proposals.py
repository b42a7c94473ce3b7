"""Proposed parameters, shared between samplers through a trial's system attributes.

Optuna stores a parameter only when the objective asks for it, so `trial.params` of a running trial is
incomplete. The storage format follows that of Optuna's `GPSampler` and `TPESampler`.
"""

import json
from collections.abc import Mapping
from itertools import count, takewhile
from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial

from bbo_env.policies.adapters.optuna_space import Distributions

_KEY_PREFIX = "bbo_env:relative_params"
_MAX_CHUNK_LENGTH = 2000  # `RDBStorage` limits the length of a system attribute


def write_proposal(
    study: Study, trial: FrozenTrial, params: Mapping[str, Any], distributions: Distributions
) -> None:
    """Store `params` in Optuna's internal representation, as categorical choices need not be JSON."""
    text = json.dumps({name: distributions[name].to_internal_repr(value) for name, value in params.items()})
    for index, start in enumerate(range(0, len(text), _MAX_CHUNK_LENGTH)):
        chunk = text[start : start + _MAX_CHUNK_LENGTH]
        study._storage.set_trial_system_attr(trial._trial_id, f"{_KEY_PREFIX}:{index}", chunk)


def read_proposal(trial: FrozenTrial, distributions: Distributions) -> dict[str, Any]:
    """Return the parameters that were proposed for `trial` and lie within `distributions`."""
    chunks: Any = (trial.system_attrs.get(f"{_KEY_PREFIX}:{index}") for index in count())
    try:
        # `raw_decode` ignores chunks that are left over from an earlier, longer proposal.
        values, _ = json.JSONDecoder().raw_decode("".join(takewhile(bool, chunks)))
    except json.JSONDecodeError:  # there is no proposal, or another process is still writing it
        return {}
    return {
        name: distribution.to_external_repr(values[name])
        for name, distribution in distributions.items()
        if name in values and distribution._contains(values[name])
    }
