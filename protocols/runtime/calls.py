"""The call log, through which a run makes every model call: cache lookup, spending caps, then storage."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from bbo_env.errors import InputError, ReplyPendingError, RunInterruptedError
from bbo_env.io import compute_digest
from bbo_env.policies.providers.base import (
    ModelSettings,
    Outage,
    Provider,
    Reply,
    Request,
    RequestOptions,
    Usage,
)
from bbo_env.policies.providers.model_validation import check_not_rerouted
from bbo_env.policies.providers.registry import make_provider
from bbo_env.policies.providers.spending import (
    CapReachedError,
    Spend,
    SpendingMeter,
    compute_cost,
    estimate_max_usage,
    get_or_estimate_usage,
    is_billed,
)
from bbo_env.protocols.design.study import OperationalSettings
from bbo_env.protocols.runtime.replay import matches_recorded_call
from bbo_env.protocols.store.records import ModelCall
from bbo_env.protocols.store.storage import Journal

_PREFLIGHT_PROMPT = "Reply with the word OK."


@dataclass(frozen=True)
class LoggedProvider:
    """A provider whose calls go through a `CallLog`, labelled with one stage or episode."""

    complete: Callable[[Request], Reply]


class CallLog:
    """A thread-safe, persistent cache of model calls that enforces the run's spending caps.

    Args:
        journal: The run's calls.jsonl.
        operations: The transport settings, spending caps and prices.
        replay: Replaces every model's provider. Its calls are not billed.

    Attributes:
        model_versions: The version that first answered, by model spec.
        request_options: The options that the preflight call was sent with, by model label.
    """

    def __init__(
        self, journal: Journal[ModelCall], operations: OperationalSettings, replay: Provider | None = None
    ) -> None:
        self._journal = journal
        self._operations = operations
        self._replay = replay
        caps = operations.limits
        self._caps = Spend(caps.calls, caps.tokens, caps.dollar_cap)
        self._meter = SpendingMeter(self._caps)
        self._lock = threading.Lock()
        self._providers: dict[ModelSettings, Provider] = {}
        self._offsets: dict[str, int] = {}  # by request key, so that replies stay on disk until needed
        self._halt_error: Exception | None = None
        self._preflight_calls: list[ModelCall] = []  # buffered, because the run directory may not exist yet
        self.model_versions: dict[str, str] = {}
        self.request_options: dict[str, RequestOptions] = {}

    def run_preflight_checks(self, models: Iterable[ModelSettings]) -> None:
        """Validate the configuration of all billed `models`. In a new run, also send each a test call."""
        providers = {model: self._get_provider(model) for model in models if is_billed(model.spec)}
        if next(self._journal.iter_lines(), None):
            return
        meter = SpendingMeter(self._caps)  # `load_journal` adds these calls to the run's own meter
        for model, provider in providers.items():
            key = f"check-{compute_digest(model.label)[:16]}"
            request = Request(key=key, system="", prompt=_PREFLIGHT_PROMPT)
            record_reply = partial(self._record_preflight_call, meter, model, request)
            try:
                with self._reserve_spend(meter, model, request, record_reply):
                    reply = provider.complete(request)
                if reply.outcome == "blocked":
                    raise Outage(
                        f"A content filter of {model.spec} blocked the prompt {_PREFLIGHT_PROMPT!r}."
                    )
            except Outage as outage:
                raise Outage(f"{outage} This was a test call, and no stage has begun.") from None
            except InputError:
                if self._replay is None:
                    raise
                continue  # the recorded run made no preflight call
            check_not_rerouted(model, reply)
            record_reply(reply)

    def load_journal(self) -> None:
        """Index and meter the stored calls. The run directory must be locked."""
        if self._journal.truncate_partial_line() == 0 and self._preflight_calls:
            self._journal.append(self._preflight_calls)
        offset = 0
        for line_number, line in enumerate(self._journal.iter_lines(), 1):
            self._register_call(self._journal.decode_line(line, line_number), offset)
            offset += len(line)
        for model, provider in self._providers.items():
            if model.label in self.request_options and hasattr(provider, "pin_request_options"):
                provider.pin_request_options(self.request_options[model.label])

    def make_logged_provider(self, model: ModelSettings, stage: str, **episode_labels: Any) -> Provider:
        """Return a provider of `model` whose calls go through this log.

        Args:
            stage: Stored with each call, and prefixed to its key.
            episode_labels: `arm`, `problem` and `instance`. They are stored with each call. The key has only
                their hash, because `files:` shows keys to the model.
        """
        key_prefix = stage
        if episode_labels:
            key_prefix += f"-{compute_digest(repr(sorted(episode_labels.items())))[:16]}"

        def complete_request(request: Request) -> Reply:
            prefixed_request = request.model_copy(update={"key": f"{key_prefix}-{request.key}"})
            return self._complete_request(model, prefixed_request, {"stage": stage, **episode_labels})

        return LoggedProvider(complete_request)

    def halt_calls(self, error: Exception) -> None:
        """Make every later uncached call raise `error`. Calls in flight finish and are recorded."""
        self._halt_error = self._halt_error or error

    def _get_provider(self, model: ModelSettings) -> Provider:
        """Return the cached provider. Raises if an API key is missing or a dollar cap cannot be enforced."""
        with self._lock:
            if self._replay is None and model not in self._providers:
                self._check_price_known(model)
                self._providers[model] = make_provider(model, self._operations.transport)
        return self._replay or self._providers[model]

    def _complete_request(self, model: ModelSettings, request: Request, labels: dict[str, Any]) -> Reply:
        """Return the stored reply, or call the model. Any failure of the call halts the log."""
        if request.key in self._offsets:
            call = self._journal.read_at(self._offsets[request.key])
            if not matches_recorded_call(request, call):
                raise InputError(
                    f"The request {request.key} differs from the one recorded in {self._journal.path}. "
                    "The problem must give the same values each time for a run to resume."
                )
            return call.reply
        record_reply = partial(self._record_call, model, request, labels)
        try:
            with self._reserve_spend(self._meter, model, request, record_reply):
                if self._halt_error:
                    raise self._halt_error
                return record_reply(self._get_provider(model).complete(request))
        except ReplyPendingError:
            raise
        except OSError as error:
            # This is not a policy error, so it must never be stored as the episode's result.
            interruption = RunInterruptedError(f"Stopped: {error}. Run the same command again to resume.")
            self.halt_calls(interruption)
            raise interruption from None
        except (RunInterruptedError, InputError) as error:
            self.halt_calls(error)
            raise
        except Exception as error:
            interruption = RunInterruptedError(
                f"The provider of {model.spec} raised {type(error).__name__}. Run again to resume."
            )
            self.halt_calls(interruption)
            raise interruption from error

    def _build_call(self, model: ModelSettings, request: Request, reply: Reply, **labels: Any) -> ModelCall:
        dollars = None if self._replay else compute_cost(model, reply.usage, self._operations.prices)
        return ModelCall(**vars(request), **labels, model=model.spec, reply=reply, dollars=dollars)

    def _record_preflight_call(
        self,
        meter: SpendingMeter,
        model: ModelSettings,
        request: Request,
        reply: Reply,
        *,
        discarded: bool = False,
    ) -> None:
        call = self._build_call(model, request, reply, stage="check", arm=model.label, discarded=discarded)
        self._preflight_calls.append(call)
        meter.record_spend(self._compute_call_spend(call))

    def _record_call(
        self,
        model: ModelSettings,
        request: Request,
        labels: dict[str, Any],
        reply: Reply,
        *,
        discarded: bool = False,
    ) -> Reply:
        """Store the call and return `reply`. Raises `RunInterruptedError` if the model's version changed."""
        with self._lock:
            pinned_version = self.model_versions.get(model.spec)
            is_new_version = bool(
                pinned_version and reply.model_version and reply.model_version != pinned_version
            )
            call = self._build_call(model, request, reply, **labels, discarded=discarded or is_new_version)
            self._register_call(call, self._journal.append([call]))
        if is_new_version:
            raise RunInterruptedError(
                f"{model.spec} now answers as version {reply.model_version}, not {pinned_version}. "
                "Results of two versions are never pooled, so the run has stopped."
            )
        return reply

    def _register_call(self, call: ModelCall, offset: int) -> None:
        """Update the meter and the indexes with a call that is stored at the byte `offset`."""
        self._meter.record_spend(self._compute_call_spend(call))
        if call.discarded:
            return
        if call.stage == "check":
            # A preflight call pins no version, because a model may be updated before its first result.
            if call.reply.sent:
                self.request_options[call.arm] = call.reply.sent
        else:
            self._offsets[call.key] = offset
            if call.reply.model_version:
                self.model_versions.setdefault(call.model, call.reply.model_version)

    def _compute_call_spend(self, call: ModelCall) -> Spend:
        usage = get_or_estimate_usage(call.system + call.prompt, call.reply)
        if call.discarded and call.reply.usage is None:  # an attempt without a reply counts as its worst case
            max_tokens = (call.reply.sent or {}).get("max_tokens")
            if isinstance(max_tokens, int):
                usage = usage.model_copy(update={"output_tokens": max_tokens})
        matching_models = (model for model in self._providers if model.spec == call.model)
        return self._compute_spend(next(matching_models, ModelSettings(spec=call.model)), usage, call.dollars)

    @contextmanager
    def _reserve_spend(
        self,
        meter: SpendingMeter,
        model: ModelSettings,
        request: Request,
        record_reply: Callable[..., object],
    ) -> Iterator[None]:
        """Reserve the worst-case spend of `request` for the duration of the block.

        For each attempt whose reply is lost, `record_reply` receives an empty reply with `discarded=True`.
        """
        lost_reply = Reply(text="", outcome="cut_off", sent={"max_tokens": model.max_tokens})
        max_spend = self._compute_spend(model, estimate_max_usage(model, request))
        try:
            with meter.reserve_spend(max_spend, lambda: record_reply(lost_reply, discarded=True)):
                yield
        except CapReachedError as error:
            raise RunInterruptedError(
                f"{error} Run the same command with a higher --max-{error.cap} to continue."
            ) from None

    def _compute_spend(self, model: ModelSettings, usage: Usage, dollars: float | None = None) -> Spend:
        if self._replay or not is_billed(model.spec):
            return Spend()
        if dollars is None:
            dollars = compute_cost(model, usage, self._operations.prices)
        return Spend(1, usage.input_tokens + usage.output_tokens, dollars or 0.0)

    def _check_price_known(self, model: ModelSettings) -> None:
        has_dollar_cap = self._operations.limits.dollars is not None and is_billed(model.spec)
        if has_dollar_cap and compute_cost(model, Usage(), self._operations.prices) is None:
            raise InputError(
                f"The price of {model.spec} is unknown, so a cap in dollars cannot be enforced. "
                f'Give it in the study under [prices."{model.spec}"], or cap tokens or calls instead.'
            )
