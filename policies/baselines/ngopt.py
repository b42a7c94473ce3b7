"""Nevergrad's NGOpt, which selects an algorithm by dimension and budget."""

from bbo_env.policies.adapters.from_nevergrad import INITIAL_SIGMA, NevergradPolicy


def make_ngopt(sigma: float = INITIAL_SIGMA) -> NevergradPolicy:
    """Create the `ngopt` policy, which requires the extra `rivals`. `sigma` is the initial step."""
    return NevergradPolicy("NGOpt", sigma)
