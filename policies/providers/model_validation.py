"""Checks for retired and rerouted models, and for settings that a model would ignore."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from bbo_env.errors import InputError
from bbo_env.policies.providers.base import ModelSettings, Reply, RequestOptions
from bbo_env.policies.providers.spending import find_price_list_id


def check_not_retired(settings: ModelSettings, profile: RequestOptions) -> None:
    """Raise `InputError` if the model's pydantic-ai `profile` has a retirement date that has passed."""
    notice = None if settings.has_own_server else profile.get("deprecation")
    if not (notice and notice.retirement_date and notice.retirement_date <= datetime.now(UTC).date()):
        return
    message = f"{settings.spec} was retired on {notice.retirement_date}"
    if notice.rerouted_to:
        message += ", and another model answers in its name"
    if successor := notice.rerouted_to or notice.replacement:
        raise InputError(
            f"{message}. Its successor is {settings.spec.removesuffix(settings.name)}{successor}."
        )
    raise InputError(f"{message}, with no successor. See {notice.source_url}")


def check_not_rerouted(settings: ModelSettings, reply: Reply) -> None:
    """Raise `InputError` if `reply` came from a different model than the requested one.

    This detects retirements that are newer than the installed model profiles. Only names in the vendor's
    price list are compared, because a deployment can have an arbitrary name.
    """
    reported_name = (reply.model_version or "").rpartition("/")[2]
    if "latest" in settings.name or re.fullmatch(rf"{re.escape(settings.name)}([-@][\d-]+)?", reported_name):
        return
    requested_id = find_price_list_id(settings, settings.name)
    reported_id = find_price_list_id(settings, reported_name)
    if requested_id and reported_id and requested_id != reported_id:
        successor = settings.spec.removesuffix(settings.name) + reported_name
        raise InputError(
            f"{settings.spec} is rerouted: {reported_name} answers in its name. Use {successor}."
        )


def check_effort(settings: ModelSettings, supported_efforts: Sequence[str]) -> None:
    """Raise `InputError` if `settings.effort` is set and is not in `supported_efforts`.

    An effort is never rounded to a supported one, as differently named arms would then be identical.
    """
    if settings.effort and settings.effort not in supported_efforts:
        hint = f"It takes {', '.join(supported_efforts)}." if supported_efforts else "Use `thinking = true`."
        raise InputError(f'{settings.spec} has no `effort = "{settings.effort}"`. {hint}')


def make_unsupported_option_error(settings: ModelSettings, option: str, reason: str) -> InputError:
    """Return the error for a `ModelSettings` field, `option`, that the model would ignore or reject."""
    return InputError(f"{settings.spec} cannot apply `{option}`: {reason}. Leave it out.")


def make_unsupported_thinking_error(settings: ModelSettings) -> InputError:
    """Return the error for setting `effort` or `thinking` on a model without thinking support."""
    return make_unsupported_option_error(
        settings, "effort" if settings.effort else "thinking", "the model does not support thinking"
    )
