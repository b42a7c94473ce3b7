"""The parameters that an Optuna study has used so far, as a search space."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial

from bbo_env.space import Array, Space

Distributions = dict[str, BaseDistribution]


@dataclass(frozen=True)
class ActivationCondition:
    """Whether each of the `values` of `parent`, in Optuna's representation, activates a parameter."""

    parent: str
    values: tuple[float, ...]
    is_active: tuple[bool, ...]


@dataclass(frozen=True)
class OptunaSearchSpace:
    """The distributions of a study, and the conditions under which its conditional parameters are active."""

    distributions: Distributions
    conditions: dict[str, ActivationCondition] = field(default_factory=dict)

    @classmethod
    def from_trials(cls, completed_trials: Sequence[FrozenTrial]) -> OptunaSearchSpace:
        """Infer the space in the objective's order, without unused parameters or changing ranges."""
        observed_distributions = {
            name: distribution
            for trial in completed_trials
            for name, distribution in trial.distributions.items()
        }
        distributions, conditions = Distributions(), {}
        for name, distribution in observed_distributions.items():
            if distribution.single() or any(
                trial.distributions.get(name, distribution) != distribution for trial in completed_trials
            ):
                continue
            if condition := _infer_condition(name, distributions, completed_trials):
                conditions[name] = condition
            if condition or name in completed_trials[-1].params:
                distributions[name] = distribution
        return cls(distributions, conditions)

    @cached_property
    def space(self) -> Space:
        return Space(
            {name: _to_factor_declaration(distribution) for name, distribution in self.distributions.items()}
        )

    @cached_property
    def centre(self) -> Array:
        return self.space.snap((self.space.lower + self.space.upper) / 2)

    def encode_params(self, params: Mapping[str, Any]) -> Array:
        """Return the point, shape (dim,), of a trial's `params`. A missing parameter is at its centre."""
        point = self.centre.copy()
        for name in self.distributions.keys() & params.keys():
            distribution, value = self.distributions[name], params[name]
            if isinstance(distribution, CategoricalDistribution):
                value = repr(distribution.choices[int(distribution.to_internal_repr(value))])
            point[self.space.axes[name]] = self.space.factors[name].encode_value(value)
        return point

    def decode_setting(self, setting: Mapping[str, Any]) -> dict[str, Any]:
        """Return the trial parameters of a `setting` of `space`."""
        return {
            name: next(choice for choice in distribution.choices if repr(choice) == setting[name])
            if isinstance(distribution, CategoricalDistribution)
            else distribution.to_external_repr(float(setting[name]))
            for name, distribution in self.distributions.items()
        }

    def reset_inactive(self, points: Array) -> Array:
        """Return `points` (..., dim) with each inactive parameter at its centre, so that it has no effect.

        A categorical choice that no trial has tried activates no parameter.
        """
        x, activity = np.array(points).reshape(-1, self.space.dim), dict[str, Any]()
        for name, condition in self.conditions.items():
            parent_coordinates = x[:, self.space.axes[condition.parent]]
            parent_values = np.array(condition.values)
            factor = self.space.factors[condition.parent]
            if factor.is_categorical:
                is_active = np.isin(
                    parent_coordinates.argmax(axis=1), parent_values[list(condition.is_active)]
                )
            else:
                nearest_indices = abs(parent_coordinates - factor.to_box(parent_values)).argmin(axis=1)
                is_active = np.take(condition.is_active, nearest_indices)
            activity[name] = is_active & activity.get(condition.parent, True)
            x[~activity[name], self.space.axes[name]] = self.centre[self.space.axes[name]]
        return x.reshape(np.shape(points))


def _infer_condition(
    name: str, parents: Distributions, trials: Sequence[FrozenTrial]
) -> ActivationCondition | None:
    """Find the first of `parents` whose choice, or a threshold on it, predicts which trials have `name`."""
    active_trials = [trial for trial in trials if name in trial.params]
    if len(active_trials) == len(trials):
        return None
    type_order: list[type] = [CategoricalDistribution, IntDistribution, FloatDistribution]
    for parent, distribution in sorted(parents.items(), key=lambda item: type_order.index(type(item[1]))):
        if not all(parent in trial.params for trial in active_trials):
            continue
        pairs = {
            (distribution.to_internal_repr(trial.params[parent]), name in trial.params)
            for trial in trials
            if parent in trial.params
        }
        values, is_active = zip(*sorted(pairs), strict=True)
        is_threshold = np.count_nonzero(np.diff(is_active)) <= 1
        if len(set(values)) == len(values) and (
            is_threshold or isinstance(distribution, CategoricalDistribution)
        ):
            return ActivationCondition(parent, values, is_active)
    return None


def _to_factor_declaration(distribution: BaseDistribution) -> dict[str, Any]:
    if isinstance(distribution, CategoricalDistribution):
        return {"values": list(dict.fromkeys(map(repr, distribution.choices)))}
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return {
        "low": distribution.low,
        "high": distribution.high,
        "log": distribution.log,
        "step": distribution.step,
    }
