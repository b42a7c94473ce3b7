"""Requesting a prior from a model. The prompt has the description and the factors, and never a result."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bbo_env.errors import InputError, RunFailedError, escape_control_characters
from bbo_env.goals import OptimizationConfig
from bbo_env.policies.llm.parsing import UnusableReplyError, request_and_parse
from bbo_env.policies.llm.task_description import describe_factors, describe_goals_and_constraints
from bbo_env.policies.llm.templates import render_template
from bbo_env.policies.providers.base import Provider, Reply, Request
from bbo_env.policies.sandbox.prior import make_prior_scorer
from bbo_env.protocols.authoring.code_replies import extract_code
from bbo_env.protocols.design.planning import load_all_templates
from bbo_env.space import Space

_INTERIOR_POINT_COUNT = 500
_CORNER_POINT_COUNT = 100


def write_prior(
    provider: Provider,
    description: str,
    space: Space,
    optimization_config: OptimizationConfig,
    rules: Sequence[str] = (),
) -> str:
    """Request the source code of `def prior(setting)`, retrying while it fails a test in the sandbox.

    Args:
        description: The user's description of the experiment.
        rules: The parameter constraints, as written in the spec.

    Raises:
        RunFailedError: No attempt gave a usable prior.
    """
    templates = load_all_templates()
    factor_lines = [*describe_factors(space), *(f"Every setting keeps the rule {rule}." for rule in rules)]
    prompt = render_template(
        templates,
        "prior",
        description=description.strip(),
        aims="\n".join(describe_goals_and_constraints(optimization_config)),
        factors="\n".join(factor_lines),
    )
    request = Request(key="prior", system=render_template(templates, "prior_system"), prompt=prompt)
    source, rejection_reasons = request_and_parse(provider, request, partial(_parse_prior, space), templates)
    if source is None:
        raise RunFailedError(f"The model gave no usable prior: {'; '.join(rejection_reasons)}.")
    return source


def _parse_prior(space: Space, reply: Reply) -> str:
    """Extract the prior from `reply`, and test it on random interior and corner points of `space`."""
    _, code = extract_code(reply, "prior")
    # Control characters could hide code from a person who reviews the file.
    source = escape_control_characters(code.replace("\r", "").expandtabs(4))
    interior_points = np.random.default_rng(0).random((_INTERIOR_POINT_COUNT, space.dim))
    corner_points = interior_points[:_CORNER_POINT_COUNT].round()
    test_points = space.snap(space.from_unit(np.vstack([interior_points, corner_points])))
    try:
        scores = make_prior_scorer(source, space)(test_points)
    except InputError as error:
        raise UnusableReplyError(str(error).rstrip(".")) from None
    if np.ptp(scores) == 0:
        raise UnusableReplyError("the prior gives every setting the same score")
    return source
