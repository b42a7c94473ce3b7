"""The default optimiser, for budgets from about D+2 to 10·D evaluations."""

from bbo_env.policies.default.config import DefaultConfig
from bbo_env.policies.default.policy import Default

__all__ = ["Default", "DefaultConfig"]
