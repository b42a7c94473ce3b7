"""The HTTP client that is passed to every SDK, with a deadline and a size limit for responses."""

import time
from collections.abc import Iterator
from functools import cache
from typing import cast

import httpx2

from bbo_env.policies.providers.endpoint import PLACEHOLDER_KEY, Endpoint

MAX_RESPONSE_BYTES = 20_000_000
CONNECT_TIMEOUT_SECONDS = 15
_EVENT_STREAM_OVERHEAD = 10  # an event stream wraps every few characters in an event of about 100 bytes
_PUBLIC_HEADERS = {
    "host",
    "accept",
    "content-type",
    "content-length",
    "user-agent",
    "anthropic-version",
    "x-server-timeout",
}

get_tls_context = cache(httpx2.create_ssl_context)  # loading the certificates takes as long as 20 calls


def restart_timeout(request: httpx2.Request, timeout: float) -> None:
    """Allow the response to `request` another `timeout` seconds from now."""
    request.extensions["deadline"] = time.monotonic() + timeout


def make_http_client(
    endpoint: Endpoint, timeout: float, client_class: type[httpx2.Client] = httpx2.Client
) -> httpx2.Client:
    """Create a client for `endpoint`. It follows no redirects, which could leak a key to another host.

    Args:
        endpoint: If it is not trusted, all headers outside `_PUBLIC_HEADERS` are removed from requests.
        timeout: Seconds for one request, including the response body.
        client_class: The class to instantiate.
    """

    def prepare_request(request: httpx2.Request) -> None:
        request.extensions["timeout"] = httpx2.Timeout(
            timeout, connect=min(timeout, CONNECT_TIMEOUT_SECONDS)
        ).as_dict()
        restart_timeout(request, timeout)
        if not endpoint.is_trusted:
            # The SDKs add headers from the environment: gateway tokens, organisations, projects.
            for name in set(request.headers) - _PUBLIC_HEADERS:
                del request.headers[name]
            request.headers["authorization"] = f"Bearer {PLACEHOLDER_KEY}"

    def limit_response_body(response: httpx2.Response) -> None:
        body = cast(httpx2.SyncByteStream, response.stream)
        is_event_stream = response.headers.get("content-type", "").startswith("text/event-stream")
        max_bytes = MAX_RESPONSE_BYTES * (_EVENT_STREAM_OVERHEAD if is_event_stream else 1)
        response.stream = _BoundedBody(body, response.request, max_bytes)

    return client_class(
        follow_redirects=False,
        verify=get_tls_context(),
        event_hooks={"request": [prepare_request], "response": [limit_response_body]},
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
    )


class _BoundedBody(httpx2.SyncByteStream):
    """A response body with a total deadline and a size limit, as httpx's timeout applies per read."""

    def __init__(self, body: httpx2.SyncByteStream, request: httpx2.Request, max_bytes: int) -> None:
        self._body = body
        self._request = request
        self._max_bytes = max_bytes

    def __iter__(self) -> Iterator[bytes]:
        byte_count = 0
        for chunk in self._body:
            byte_count += len(chunk)
            if byte_count > self._max_bytes:
                raise httpx2.DecodingError(f"the response exceeds the limit of {self._max_bytes:,} bytes")
            if time.monotonic() > self._request.extensions["deadline"]:
                raise httpx2.ReadTimeout("timed out")
            yield chunk

    def close(self) -> None:
        self._body.close()
