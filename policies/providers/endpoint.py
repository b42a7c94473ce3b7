"""Resolving a provider's URL, and deciding whether the user's credentials may be sent to it."""

import os
from dataclasses import dataclass, field
from typing import Any

from bbo_env.errors import InputError

PLACEHOLDER_KEY = "no-key"


@dataclass(frozen=True)
class Endpoint:
    """A provider's URL and the API key to send to it.

    Attributes:
        url: The base URL, or None for the vendor's default.
        is_trusted: Whether credentials may be sent. False for a URL that only a study or seal specifies.
        key: The API key, or `PLACEHOLDER_KEY` if there is none.
    """

    url: str | None
    is_trusted: bool
    key: str = field(default=PLACEHOLDER_KEY, repr=False)


def resolve_endpoint(
    base_url: str | None, url_variable: str, key_variables: tuple[str, ...] = ()
) -> Endpoint:
    """Resolve the endpoint from `base_url` and the environment.

    Args:
        base_url: The URL in the model settings. A study or seal is untrusted input, so this URL receives
            credentials only if `url_variable` is set to the same URL.
        url_variable: The environment variable in which the user sets the URL.
        key_variables: The environment variables that may contain the API key, in order of precedence.
    """
    environment_url = os.environ.get(url_variable) or None
    if base_url is not None and base_url.rstrip("/") != (environment_url or "").rstrip("/"):
        return Endpoint(base_url, is_trusted=False)
    for variable in key_variables:
        if key := os.environ.get(variable, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"{variable} contains a non-ASCII or unprintable character.")
            return Endpoint(environment_url, is_trusted=True, key=key)
    if key_variables and environment_url is None:
        raise InputError(f"No API key: set {' or '.join(key_variables)}, or use a `files:DIR` model.")
    return Endpoint(environment_url, is_trusted=True)


def load_vertex_credentials(endpoint: Endpoint, project_variable: str) -> tuple[Any, str]:
    """Return Google's application default credentials and the project ID, or placeholders if untrusted."""
    import google.auth
    from google.oauth2.credentials import Credentials

    if not endpoint.is_trusted:
        return Credentials(PLACEHOLDER_KEY), "no-project"
    try:
        credentials, project = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    except google.auth.exceptions.DefaultCredentialsError:
        raise InputError("No credentials for Vertex: run `gcloud auth application-default login`.") from None
    project = os.environ.get(project_variable) or project
    if not project:
        raise InputError(f"No project for Vertex: set {project_variable}.")
    return credentials, project
