"""The provider interface, and the provider-independent records of requests and replies."""

from typing import Any, Literal, Protocol, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, model_validator

from bbo_env.errors import RunInterruptedError
from bbo_env.schema import Record

MAX_REPLY_CHARACTERS = 1_000_000
_VENDOR_HOST_SUFFIXES = (".googleapis.com", "api.anthropic.com", "api.openai.com")

Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
RequestOptions = dict[str, Any]  # request parameters, under the names that the provider's SDK uses


class Outage(RunInterruptedError):
    """The provider returned no reply, even after retries. An outage is never stored as a reply."""


class ModelSettings(Record):
    """A model spec, `PROVIDER:ID`, and every setting that can affect replies. All fields are sealed."""

    spec: str
    thinking: bool = False  # False requests the minimum that the model supports
    # Not serialised when None, so that designs that predate this field keep their digests.
    effort: Effort | None = Field(None, exclude_if=lambda effort: effort is None)
    code_execution: bool = False
    max_tokens: int = Field(16_000, ge=1)
    temperature: float | None = Field(None, ge=0)
    vertex: bool = False
    base_url: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, data: Any) -> Any:
        """Accept a string as `spec`, and default `thinking` to true if `effort` is set."""
        if isinstance(data, dict) and data.get("effort"):
            return {"thinking": True} | data
        return {"spec": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _check_effort(self) -> Self:
        if self.effort and not self.thinking:
            raise ValueError(f'`effort = "{self.effort}"` requires thinking, so leave out `thinking = false`')
        return self

    @property
    def label(self) -> str:
        """The spec, followed by `name=value` for each non-default setting."""
        non_defaults = self.model_dump(exclude_defaults=True, exclude={"spec"})
        return " ".join([self.spec, *(f"{name}={value}" for name, value in non_defaults.items())])

    @property
    def name(self) -> str:
        """The model ID, without any gateway or resource prefix."""
        return self.spec.partition(":")[2].rpartition("/")[2]

    @property
    def has_own_server(self) -> bool:
        """Whether `base_url` is a non-vendor host, where vendor prices and retirements do not apply."""
        if self.base_url is None:
            return False
        return not (urlsplit(self.base_url).hostname or "").endswith(_VENDOR_HOST_SUFFIXES)


class Transport(Record):
    """Concurrency, timeout and retry settings. They cannot affect a reply, so they are not sealed."""

    concurrency: int = Field(16, ge=1, le=1024)  # maximum concurrent calls per provider
    timeout: float = Field(600, gt=0)  # seconds per attempt
    attempts: int = Field(6, ge=1)


class Request(Record):
    """One stateless model request. `key` is unique within a run, and safe as a file name."""

    key: str
    system: str
    prompt: str


class CodeRun(Record):
    """Code that the model executed in the provider's sandbox, and its output."""

    code: str
    output: str = ""


class Usage(Record):
    """The token counts of one call.

    `output_tokens` includes `thinking_tokens`. `input_tokens` includes `cached_tokens` (cache reads) and
    `cache_write_tokens`.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    thinking_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class Reply(Record):
    """A model's reply. `usage` and `model_version` are None if the provider does not report them."""

    text: str
    outcome: Literal["answered", "cut_off", "empty", "refused", "blocked", "paused"] = "answered"
    thoughts: str = ""
    code_runs: tuple[CodeRun, ...] = ()
    usage: Usage | None = None
    model_version: str | None = None
    sent: dict[str, JsonValue] | None = None  # the request options that were sent


class Provider(Protocol):
    """The interface of a language model client."""

    def complete(self, request: Request) -> Reply:
        """Return the model's reply to `request`. Implementations must be thread-safe.

        Raises:
            Outage: The provider returned no reply.
            ReplyPendingError: The reply is not available yet.
        """
        ...
