"""The registry that resolves the model specs of `--model` and study files to providers."""

from pathlib import Path
from typing import Any

from pydantic import HttpUrl, ValidationError

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.plugins import find_plugins, load_object
from bbo_env.policies.providers.base import ModelSettings, Provider, RequestOptions, Transport

_DEFAULT_TRANSPORT = Transport.model_validate({})
_MODEL_OPTIONS = ("effort", "thinking", "code_execution", "temperature", "vertex", "base_url")
# The path of each provider's class, which is imported on first use, and its unsupported options.
_BUILT_IN_PROVIDERS = {
    "gemini": ("gemini:GeminiProvider", ()),
    "anthropic": ("anthropic:AnthropicProvider", ("temperature",)),
    "openai": ("openai:OpenAIProvider", ("code_execution", "vertex")),
    "files": ("files:FilesProvider", _MODEL_OPTIONS),
    "replay": ("", ()),  # requires a run directory, so `bbo_env.protocols` builds it
}


def list_provider_names() -> list[str]:
    """Return the names of the built-in and plugin providers."""
    return [*_BUILT_IN_PROVIDERS, *find_plugins("providers")]


def check_model(settings: ModelSettings) -> None:
    """Validate the provider name, its options and `base_url`, without an API key or an SDK import."""
    name, colon, argument = settings.spec.partition(":")
    if not colon or not argument.strip():
        raise InputError(
            f"Model {settings.spec!r} is not PROVIDER:ID. Providers: {', '.join(list_provider_names())}."
        )
    if name not in list_provider_names():
        raise make_unknown_name_error("provider", name, list_provider_names())
    unsupported_options = _BUILT_IN_PROVIDERS[name][1] if name in _BUILT_IN_PROVIDERS else ()
    for option in unsupported_options:
        if getattr(settings, option) is not ModelSettings.model_fields[option].default:
            raise InputError(f"The provider {name!r} cannot apply `{option}`. Leave it out.")
    if settings.base_url is not None:
        _check_base_url(settings.base_url)


def get_preferred_request_options(settings: ModelSettings) -> RequestOptions:
    """Return the options of the first request for `settings`. This needs no API key.

    Raises:
        InputError: The model is retired, or would ignore one of the settings.
    """
    name = settings.spec.partition(":")[0]
    if name not in ("gemini", "anthropic", "openai"):
        return {}
    return _load_provider_class(name).get_request_variants(settings)[0]


def make_provider(settings: ModelSettings, transport: Transport = _DEFAULT_TRANSPORT) -> Provider:
    """Build the provider for `settings`. It is thread-safe, so one instance can be shared.

    Raises:
        InputError: The settings are invalid, or the API key is missing.
    """
    check_model(settings)
    name, _, argument = settings.spec.partition(":")
    if name == "replay":
        raise InputError("A `replay:` model answers only the study that it recorded: give it to `bbo run`.")
    if name not in _BUILT_IN_PROVIDERS:
        return load_object(find_plugins("providers")[name])(settings, transport)
    provider_class = _load_provider_class(name)
    if name == "files":
        return provider_class(Path(argument).expanduser())
    return provider_class(settings, transport)


def _load_provider_class(name: str) -> Any:
    return load_object(f"bbo_env.policies.providers.{_BUILT_IN_PROVIDERS[name][0]}")


def _check_base_url(base_url: str) -> None:
    """Validate `base_url`. The messages omit its value, which may contain credentials."""
    try:
        url = HttpUrl(base_url)
    except ValidationError:
        raise InputError("`base_url` must be an HTTP URL such as http://localhost:8080/v1.") from None
    if url.username or url.password or url.query:
        raise InputError("`base_url` is sealed and published, so it must not contain credentials or a query.")
