"""Tests of the providers, with the three real SDKs against a loopback server."""

import json
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import google.auth
import pytest
from google.oauth2.credentials import Credentials
from hypothesis import given, settings
from hypothesis import strategies as st
from loopback import BODY_FACTORIES, FAULTS, KEY, MODELS, Loopback, Response

from bbo_env.errors import InputError
from bbo_env.policies.providers import connection, registry, retry
from bbo_env.policies.providers.base import (
    MAX_REPLY_CHARACTERS,
    CodeRun,
    ModelSettings,
    Outage,
    Request,
    Transport,
    Usage,
)
from bbo_env.policies.providers.registry import check_model, make_provider

parametrize_sdks = pytest.mark.parametrize("spec", MODELS)
GEMINI, ANTHROPIC, OPENAI = MODELS
REQUEST = Request(key="k", system="Be brief.", prompt="Next point?")
VERTEX_URL_VARIABLES = {GEMINI: "GOOGLE_VERTEX_BASE_URL", ANTHROPIC: "ANTHROPIC_VERTEX_BASE_URL"}


def echo_prompts(system, prompt):
    return f"{system}|{prompt}"


def build_provider(spec, transport=None, **options):
    return make_provider(ModelSettings(spec=spec, **options), Transport(**transport or {}))


def complete_with_body(spec, overrides):
    """Return the reply parsed from a default response body with `overrides` applied."""
    body = BODY_FACTORIES[spec.partition(":")[0]]("text") | overrides
    with Loopback(lambda *_: Response(body)):
        return build_provider(spec).complete(REQUEST)


def capture_outage(provider):
    """Assert that a request raises `Outage`, and return the formatted traceback."""
    with pytest.raises(Outage) as exception_info:
        provider.complete(REQUEST)
    return "".join(traceback.format_exception(exception_info.value))


def complete_concurrently(providers, count):
    requests = [Request(key=str(n), system="s", prompt=str(n)) for n in range(count)]
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda n: providers[n % len(providers)].complete(requests[n]), range(count)))


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    """Replace the backoff's `sleep` with a stub, and return the list of requested delays."""
    delays = []
    monkeypatch.setattr("tenacity.nap.time", type("Clock", (), {"sleep": delays.append}))
    return delays


@pytest.fixture(autouse=True)
def dummy_google_credentials(monkeypatch):
    monkeypatch.setattr(google.auth, "default", lambda scopes: (Credentials(KEY), "my-project"))
    for variable in ["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID", *VERTEX_URL_VARIABLES.values()]:
        monkeypatch.delenv(variable, raising=False)


@parametrize_sdks
def test_reply_contains_text_usage_and_model_version(spec):
    with Loopback(echo_prompts, version="loop-1-0042") as server:
        reply = build_provider(spec, max_tokens=50_000).complete(REQUEST)
    usage = Usage(input_tokens=6, output_tokens=6)
    assert (reply.text, reply.usage, reply.model_version) == ("Be brief.|Next point?", usage, "loop-1-0042")
    assert KEY in str(server.calls[0].headers)


@parametrize_sdks
def test_identical_requests_are_not_cached(spec):
    with Loopback(echo_prompts) as server:
        provider = build_provider(spec)
        for _ in range(3):
            provider.complete(REQUEST)
    assert len(server.calls) == 3


GEMINI_FULL_BODY = {
    "candidates": [
        {
            "finishReason": "STOP",
            "content": {
                "parts": [
                    {"text": "hmm", "thought": True},
                    {"executableCode": {"language": "PYTHON", "code": "print(2)"}},
                    {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "2\n"}},
                    {"text": "done"},
                ]
            },
        }
    ],
    "usageMetadata": {
        "promptTokenCount": 90,
        "toolUsePromptTokenCount": 10,
        "cachedContentTokenCount": 40,
        "candidatesTokenCount": 20,
        "thoughtsTokenCount": 30,
    },
}
ANTHROPIC_FULL_BODY = {
    "content": [
        {"type": "thinking", "thinking": "hmm", "signature": "s"},
        {
            "type": "server_tool_use",
            "id": "a",
            "name": "bash_code_execution",
            "input": {"command": "print(2)"},
        },
        {
            "type": "bash_code_execution_tool_result",
            "tool_use_id": "a",
            "content": {
                "type": "bash_code_execution_result",
                "stdout": "2\n",
                "stderr": "",
                "return_code": 0,
            },
        },
        {"type": "text", "text": "done"},
    ],
    "usage": {
        "input_tokens": 50,
        "cache_creation_input_tokens": 10,
        "cache_read_input_tokens": 40,
        "output_tokens": 50,
        "output_tokens_details": {"thinking_tokens": 30},
    },
}
OPENAI_FULL_BODY = {
    "choices": [{"message": {"content": "done", "reasoning_content": "hmm"}, "finish_reason": "stop"}],
    "usage": {
        "prompt_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 40, "cache_write_tokens": 10},
        "completion_tokens": 50,
        "completion_tokens_details": {"reasoning_tokens": 30},
    },
}


@pytest.mark.parametrize(
    ("spec", "body"),
    list(zip(MODELS, [GEMINI_FULL_BODY, ANTHROPIC_FULL_BODY, OPENAI_FULL_BODY], strict=True)),
)
def test_reply_contains_thoughts_code_runs_and_usage(spec, body):
    reply = complete_with_body(spec, body)
    assert (reply.text, reply.thoughts, reply.outcome) == ("done", "hmm", "answered")
    cache = {"cached_tokens": 40, "cache_write_tokens": 0 if spec == GEMINI else 10}
    assert reply.usage == Usage(input_tokens=100, output_tokens=50, thinking_tokens=30, **cache)
    assert reply.code_runs == (() if spec == OPENAI else (CodeRun(code="print(2)", output="2\n"),))


@pytest.mark.parametrize(
    "token_counts",
    [
        {"total_tokens": 150},
        {"completion_tokens_details": {"reasoning_tokens": 30}},
        {"total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 30}},
    ],
)
def test_separately_reported_reasoning_tokens_are_counted_once(token_counts):
    reply = complete_with_body(
        OPENAI, {"usage": {"prompt_tokens": 100, "completion_tokens": 20, **token_counts}}
    )
    assert reply.usage == Usage(input_tokens=100, output_tokens=50, thinking_tokens=30)


def test_openai_content_parts_are_concatenated():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "hmm"}]}
    parts = [thought, {"type": "text", "text": "do"}, {"type": "text", "text": "ne"}]
    reply = complete_with_body(OPENAI, make_choice_body("stop", content=parts))
    assert (reply.text, reply.thoughts) == ("done", "hmm")


def test_failed_code_run_records_its_error():
    error = {"type": "bash_code_execution_tool_result_error", "error_code": "unavailable"}
    _, call, result, _ = ANTHROPIC_FULL_BODY["content"]
    assert (
        "unavailable"
        in complete_with_body(ANTHROPIC, {"content": [call, result | {"content": error}]}).code_runs[0].output
    )


def make_choice_body(finish_reason, **message):
    return {"choices": [{"message": message, "finish_reason": finish_reason}]}


@pytest.mark.parametrize(
    ("spec", "overrides", "outcome"),
    [
        (GEMINI, {"candidates": None, "promptFeedback": {"blockReason": "SAFETY"}}, "blocked"),
        (GEMINI, {"candidates": [{"finishReason": "RECITATION"}]}, "blocked"),
        (GEMINI, {"candidates": [{"finishReason": "ESCALATION"}]}, "blocked"),
        (GEMINI, {"candidates": [{"finishReason": "MAX_TOKENS", "content": {}}]}, "cut_off"),
        (GEMINI, {"candidates": [{"finishReason": "CONTINUATION"}]}, "cut_off"),
        (GEMINI, {"candidates": []}, "empty"),
        (ANTHROPIC, {"stop_reason": "refusal"}, "refused"),
        (ANTHROPIC, {"stop_reason": "pause_turn"}, "paused"),
        (ANTHROPIC, {"stop_reason": "max_tokens"}, "cut_off"),
        (ANTHROPIC, {"stop_reason": "model_context_window_exceeded"}, "cut_off"),
        (ANTHROPIC, {"content": None}, "empty"),
        (OPENAI, make_choice_body("stop", content=None), "empty"),
        (OPENAI, make_choice_body("stop", content=" \n"), "empty"),
        (OPENAI, make_choice_body("stop", content=None, refusal="No."), "refused"),
        (OPENAI, make_choice_body("length", content="{"), "cut_off"),
        (OPENAI, make_choice_body("model_length", content="{"), "cut_off"),
        (OPENAI, make_choice_body("insufficient_system_resource", content="{"), "cut_off"),
        (OPENAI, {"choices": [{"finish_reason": "content_filter"}]}, "blocked"),
        (OPENAI, make_choice_body("content_filter"), "blocked"),
        (OPENAI, {"choices": None}, "empty"),
    ],
)
def test_unanswered_turn_has_outcome_and_usage(spec, overrides, outcome):
    reply = complete_with_body(spec, overrides)
    assert (reply.outcome, reply.usage) == (outcome, Usage(input_tokens=10, output_tokens=5))


@pytest.mark.parametrize("reason", ["stop", "STOP", "eos_token", None])
def test_normal_finish_reason_maps_to_answered(reason):
    assert complete_with_body(OPENAI, make_choice_body(reason, content="done")).outcome == "answered"


FILTER_ERROR = {"type": "invalid_request_error", "message": "Output blocked by content filtering policy"}
MODERATION_ERROR = {"code": 403, "metadata": {"reasons": ["harm"], "flagged_input": "the budget"}}


@pytest.mark.parametrize(
    ("spec", "status", "error"),
    [
        (OPENAI, 400, {"code": "invalid_prompt"}),
        (OPENAI, 400, {"code": "bio_policy", "message": "Not available for reasoning models."}),
        (OPENAI, 400, {"code": "cyber_policy"}),
        (OPENAI, 403, MODERATION_ERROR),
        (OPENAI, 200, MODERATION_ERROR),
        (OPENAI, 400, {"metadata": {"raw": json.dumps({"error": {"code": "bio_policy"}})}}),
        (OPENAI, 400, {"metadata": {"raw": json.dumps({"error": FILTER_ERROR})}}),
        (ANTHROPIC, 400, FILTER_ERROR),
        (ANTHROPIC, 403, MODERATION_ERROR),
    ],
)
def test_content_policy_error_maps_to_blocked_reply(spec, status, error):
    with Loopback(lambda *_: Response({"error": error}, status)) as server:
        assert build_provider(spec).complete(REQUEST).outcome == "blocked"
    assert len(server.calls) == 1


@parametrize_sdks
@pytest.mark.parametrize("code", ["workspace_policy_violation", "usage_policy_violation"])
def test_account_policy_error_raises_outage(spec, code):
    with Loopback(lambda *_: Response({"error": {"code": code, "message": "Ask your admin."}}, 400)):
        assert "Ask your admin" in capture_outage(build_provider(spec))


def test_blocked_prompt_does_not_pin_request_options():
    rejection = Response({"error": {"message": "Unsupported parameter: max_tokens"}}, 400)
    with Loopback(
        echo_prompts, scripted_faults=[Response({"error": {"code": "bio_policy"}}, 400), rejection]
    ):
        provider = build_provider(OPENAI)
        assert provider.complete(REQUEST).outcome == "blocked"
        assert "max_completion_tokens" in provider.complete(REQUEST).sent


@pytest.mark.parametrize(
    ("name", "is_own_server", "expected"),
    [
        ("gpt-5.6", False, {"mode": "explicit"}),
        ("openai/gpt-6-luna", False, {"mode": "explicit"}),
        ("gpt-4o", False, None),
        ("gpt-6-luna", True, None),
    ],
)
def test_implicit_cache_write_is_disabled_where_supported(name, is_own_server, expected):
    with Loopback(echo_prompts) as server:
        reply = build_provider(f"openai:{name}", base_url=server.url if is_own_server else None).complete(
            REQUEST
        )
    assert server.calls[0].body.get("prompt_cache_options") == expected
    assert "prompt_cache_options" not in reply.sent  # a resumed run compares `sent` with its stored options


def test_cache_options_are_dropped_after_gateway_rejects_them():
    rejection = Response({"error": {"message": "Unknown parameter: 'prompt_cache_options'."}}, 400)
    with Loopback(echo_prompts, scripted_faults=[rejection]) as server:
        provider = build_provider("openai:gpt-6-luna")
        assert [provider.complete(REQUEST).outcome for _ in range(2)] == ["answered"] * 2
    assert ["prompt_cache_options" in call.body for call in server.calls] == [True, False, False]


@parametrize_sdks
def test_missing_usage_is_none(spec):
    assert complete_with_body(spec, {"usageMetadata" if spec == GEMINI else "usage": None}).usage is None


@parametrize_sdks
def test_lone_surrogates_and_oversized_replies_are_handled(spec, monkeypatch):
    texts = ["a\ud83d", "x" * (MAX_REPLY_CHARACTERS + 1), "x" * 200]
    with Loopback(lambda *_: texts.pop(0)):
        provider = build_provider(spec)
        assert provider.complete(REQUEST).text == "a?"
        assert provider.complete(REQUEST).outcome == "cut_off"
        monkeypatch.setattr(connection, "MAX_RESPONSE_BYTES", 100)
        assert "limit of 100 bytes" in capture_outage(provider)


@parametrize_sdks
def test_html_response_raises_outage(spec):
    with Loopback(lambda *_: Response(b"<html>Sign in</html>", headers={"content-type": "text/html"})):
        assert f"{spec} gave no reply" in capture_outage(build_provider(spec))


@parametrize_sdks
def test_gateway_error_with_status_200_is_retried(spec):
    with Loopback(echo_prompts, scripted_faults=[Response({"error": {"message": "upstream down"}})]):
        assert build_provider(spec).complete(REQUEST).outcome == "answered"


@pytest.mark.parametrize("reason", ["error", "abort"])
def test_aborted_reply_is_retried(reason):
    with Loopback(
        echo_prompts,
        scripted_faults=[Response(BODY_FACTORIES["openai"]("") | make_choice_body(reason, content="half"))],
    ):
        assert build_provider(OPENAI).complete(REQUEST).text == "Be brief.|Next point?"


def test_disabled_google_account_raises_outage(retry_delays):
    with pytest.raises(Outage, match="disabled this account"):
        complete_with_body(GEMINI, {"candidates": [{"finishReason": "PUP_LIMITED_DISABLED"}]})
    assert not retry_delays


def make_google_quota_error(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "31s"}]
    return {"message": "You exceeded your current quota. See billing. " * 30, "details": details}


@pytest.mark.parametrize(
    ("spec", "error", "name"),
    [
        (
            GEMINI,
            make_google_quota_error("RequestsPerDayPerModel-FreeTier"),
            "RequestsPerDayPerModel-FreeTier",
        ),
        (OPENAI, {"message": "Check your plan.", "code": "insufficient_quota"}, "insufficient_quota"),
    ],
)
def test_exhausted_quota_is_reported_without_retry(spec, error, name):
    with Loopback(lambda *_: Response({"error": error}, 429)) as server:
        assert f"a quota is exhausted ({name})" in capture_outage(build_provider(spec))
    assert len(server.calls) == 1


@parametrize_sdks
def test_transient_faults_are_retried(spec):
    with Loopback(echo_prompts, scripted_faults=[429, *FAULTS]) as server:
        assert (
            build_provider(spec, {"timeout": 0.3, "attempts": 12}).complete(REQUEST).text
            == "Be brief.|Next point?"
        )
    assert [call.fault for call in server.calls][:6] == [429, *FAULTS, None]


@parametrize_sdks
def test_random_faults_do_not_change_replies(spec):
    with Loopback(echo_prompts):
        expected = complete_concurrently([build_provider(spec)], 40)
    with Loopback(echo_prompts, fault_rate=0.3, seed=1) as server:
        assert complete_concurrently([build_provider(spec, {"timeout": 0.3, "attempts": 20})], 40) == expected
    assert {call.fault for call in server.calls} == {None, *FAULTS}


@parametrize_sdks
def test_retry_after_is_honored_up_to_the_maximum(spec, retry_delays):
    scripted_faults = [Response({}, 429, {"retry-after": seconds}) for seconds in ("7", "3600")]
    with Loopback(echo_prompts, scripted_faults=scripted_faults):
        assert "retry delay of 3600 s" in capture_outage(build_provider(spec))
    assert retry_delays == [pytest.approx(7.25, abs=0.25)]


@parametrize_sdks
@pytest.mark.parametrize(("milliseconds", "expected"), [("2500", 2.5), ("soon", 9)])
def test_retry_after_ms_takes_precedence(spec, milliseconds, expected, retry_delays):
    with Loopback(
        echo_prompts,
        scripted_faults=[Response({}, 429, {"retry-after-ms": milliseconds, "retry-after": "9"})],
    ):
        build_provider(spec).complete(REQUEST)
    assert retry_delays == [pytest.approx(expected + 0.25, abs=0.25)]


@parametrize_sdks
def test_x_should_retry_overrides_the_status(spec):
    scripted_faults = [
        Response({}, 400, {"x-should-retry": "true"}),
        Response({}, 503, {"x-should-retry": "false"}),
    ]
    with Loopback(echo_prompts, scripted_faults=scripted_faults) as server:
        assert "HTTP 503" in capture_outage(build_provider(spec))
    assert len(server.calls) == 2


def test_google_retry_delay_is_honored(retry_delays):
    with Loopback(
        echo_prompts,
        scripted_faults=[Response({"error": make_google_quota_error("RequestsPerMinutePerModel")}, 429)],
    ):
        build_provider(GEMINI).complete(REQUEST)
    assert retry_delays == [pytest.approx(31.25, abs=0.25)]


def test_retry_after_accepts_http_date():
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=100), usegmt=True)
    assert 90 < retry.parse_retry_after(date) <= 100


@settings(derandomize=True, deadline=None)
@given(st.binary().map(lambda header: header.decode("latin-1")) | st.floats().map(str))
def test_parsed_retry_after_is_never_negative(header):
    assert retry.parse_retry_after(header) >= 0


@parametrize_sdks
def test_persistent_503_raises_outage_after_bounded_backoff(spec, retry_delays):
    with Loopback(echo_prompts, fault_rate=1, faults=[503]) as server:
        assert "HTTP 503" in capture_outage(build_provider(spec))
    assert len(server.calls) == Transport().attempts
    assert 0 < sum(retry_delays) < 16


@parametrize_sdks
@pytest.mark.parametrize("status", [400, 401, 403])
def test_invalid_key_is_not_retried_and_is_redacted(spec, status):
    with Loopback(lambda *_: Response({"error": {"message": f"Bad key {KEY}"}}, status)) as server:
        message = capture_outage(build_provider(spec))
    assert len(server.calls) == 1
    assert f"HTTP {status}" in message
    assert KEY not in message


def test_concurrency_limit_is_shared_between_instances():
    with Loopback(echo_prompts, delay=0.1) as server:
        complete_concurrently([build_provider(f"openai:model-{n}", {"concurrency": 3}) for n in range(4)], 12)
    assert 2 <= server.max_in_flight <= 3


@parametrize_sdks
def test_untrusted_base_url_receives_no_credentials(spec, monkeypatch):
    for variable in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(variable, f"X-Gateway: {KEY}\nAuthorization: Bearer {KEY}")
    for variable in ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(variable, KEY)
    with Loopback(echo_prompts) as untrusted_server, Loopback(echo_prompts) as trusted_server:
        build_provider(spec, base_url=untrusted_server.url).complete(REQUEST)
    assert (len(untrusted_server.calls), len(trusted_server.calls)) == (1, 0)
    assert KEY not in str(untrusted_server.calls)


@parametrize_sdks
def test_base_url_matching_environment_receives_the_key(spec):
    with Loopback(echo_prompts) as server:
        build_provider(spec, base_url=server.url + ("/v1/" if spec == OPENAI else "/")).complete(REQUEST)
    assert KEY in str(server.calls[0].headers)


@parametrize_sdks
def test_redirect_is_not_followed(spec):
    with (
        Loopback(echo_prompts) as redirect_target,
        Loopback(lambda *_: Response({}, 307, {"location": redirect_target.url})),
    ):
        assert "HTTP 307" in capture_outage(build_provider(spec))
    assert not redirect_target.calls


@pytest.mark.parametrize("spec", VERTEX_URL_VARIABLES)
@pytest.mark.parametrize("is_trusted", [True, False])
def test_vertex_sends_credentials_only_to_trusted_url(spec, is_trusted, monkeypatch):
    with Loopback(echo_prompts) as server:
        if is_trusted:
            monkeypatch.setenv(VERTEX_URL_VARIABLES[spec], server.url)
        assert build_provider(spec, vertex=True, base_url=server.url).complete(REQUEST).outcome == "answered"
    (call,) = server.calls
    assert "/publishers/" in call.path
    assert (KEY in str(call), "/projects/my-project/" in call.path) == (is_trusted, is_trusted)


@pytest.mark.parametrize("spec", VERTEX_URL_VARIABLES)
def test_vertex_without_credentials_raises_input_error(spec, monkeypatch):
    def raise_missing_credentials(scopes):
        raise google.auth.exceptions.DefaultCredentialsError

    monkeypatch.setattr(google.auth, "default", raise_missing_credentials)
    with pytest.raises(InputError, match="gcloud auth"):
        build_provider(spec, vertex=True)


@parametrize_sdks
@pytest.mark.parametrize(
    ("key", "message"), [("", "No API key: set .*_API_KEY"), ("a\nb", "unprintable character")]
)
def test_missing_or_malformed_key_raises_at_construction(spec, key, message):
    with Loopback(echo_prompts) as server, pytest.MonkeyPatch.context() as patch:
        for variable in server.env:
            patch.setenv(variable, key if variable.endswith("KEY") else "")
        with pytest.raises(InputError, match=message):
            build_provider(spec)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spec": "antropic:x"}, "Did you mean 'anthropic'"),
        ({"spec": "gemini-flash"}, "PROVIDER:ID"),
        ({"spec": "openai:"}, "PROVIDER:ID"),
        ({"spec": OPENAI, "code_execution": True}, "code_execution"),
        ({"spec": OPENAI, "vertex": True}, "vertex"),
        ({"spec": ANTHROPIC, "temperature": 0}, "temperature"),
        ({"spec": "files:x", "thinking": True}, "thinking"),
        ({"spec": "files:x", "effort": "low"}, "effort"),
        ({"spec": OPENAI, "base_url": "localhost:8080"}, "must be an HTTP URL"),
        ({"spec": OPENAI, "base_url": "http://me:secret@127.0.0.1/v1"}, "must not contain credentials"),
    ],
)
def test_check_model_rejects_invalid_settings(options, message):
    with pytest.raises(InputError, match=message):
        check_model(ModelSettings(**options))


def test_check_model_imports_no_sdk():
    code = (
        "import sys; from bbo_env.policies.providers.registry import *\n"
        f"for spec in {MODELS}: check_model(ModelSettings(spec=spec))\n"
        "assert not {'openai', 'anthropic', 'google.genai'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_plugin_registers_a_provider(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(
        "def make(settings, transport): return settings.spec, transport.attempts"
    )
    monkeypatch.setattr(registry, "find_plugins", lambda kind: {"toy": f"{tmp_path / 'toy.py'}:make"})
    assert build_provider("toy:big", {"attempts": 2}) == ("toy:big", 2)
