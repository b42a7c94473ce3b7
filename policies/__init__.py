"""Optimisation policies, their common interface, and the episode loop that runs them."""

from bbo_env.policies.ask_tell.minimize import minimize
from bbo_env.policies.ask_tell.optimizer import Optimizer
from bbo_env.policies.base import Finished, Policy
from bbo_env.policies.contract import check_policy
from bbo_env.policies.episode import run_episode
from bbo_env.policies.registry import make_policy

__all__ = ["Finished", "Optimizer", "Policy", "check_policy", "make_policy", "minimize", "run_episode"]
