"""Adapters to and from Optuna, Nevergrad and scipy, one file each. Each loads its library on first use."""

lazy from bbo_env.policies.adapters.from_nevergrad import NevergradPolicy
lazy from bbo_env.policies.adapters.from_optuna import OptunaPolicy
lazy from bbo_env.policies.adapters.from_scipy import ScipyPolicy
lazy from bbo_env.policies.adapters.to_optuna import PolicySampler
lazy from bbo_env.policies.adapters.to_scipy import scipy_method

__all__ = ["NevergradPolicy", "OptunaPolicy", "PolicySampler", "ScipyPolicy", "scipy_method"]
