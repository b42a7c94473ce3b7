"""Tests of streamed replies, continued replies and the billing of lost attempts, with the real SDKs."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from loopback import (
    MODELS,
    EventStream,
    Loopback,
    Response,
    make_anthropic_body,
    make_anthropic_events,
    make_gemini_body,
)
from scripted import SMALL_STUDY, make_scripted_model, read_json_lines, run_cli, write_study
from test_providers import (
    ANTHROPIC_FULL_BODY,
    FILTER_ERROR,
    REQUEST,
    build_provider,
    capture_outage,
    echo_prompts,
)

from bbo_env.policies.providers import retry
from bbo_env.policies.providers.base import ModelSettings, Outage, Reply, Usage
from bbo_env.policies.providers.cost_cap import make_capped_provider
from bbo_env.policies.providers.spending import (
    CapReachedError,
    Spend,
    SpendingMeter,
    compute_cost,
    estimate_max_usage,
)

GEMINI, ANTHROPIC, OPENAI = MODELS
EVENTS = make_anthropic_events(make_anthropic_body("streamed"))
LARGE_MAX_TOKENS = 64_000


@pytest.fixture(autouse=True)
def skip_backoff(monkeypatch):
    monkeypatch.setattr(retry, "INITIAL_BACKOFF_SECONDS", 0.001)


def make_stream(events, interval=0):
    return Response(EventStream(events, interval))


def make_partial_response(text, input_tokens=4, output_tokens=30):
    body = make_gemini_body(text, input_tokens=input_tokens, output_tokens=output_tokens)
    body["candidates"][0] |= {"finishReason": "CONTINUATION", "continuationToken": "bmV4dA=="}
    return Response(body)


def test_large_max_tokens_is_streamed_with_identical_reply():
    with Loopback(lambda *_: Response(make_anthropic_body("") | ANTHROPIC_FULL_BODY)) as server:
        unstreamed, streamed = (
            build_provider(ANTHROPIC, max_tokens=n).complete(REQUEST) for n in (21_333, 21_334)
        )
    assert [call.body.get("stream") for call in server.calls] == [None, True]
    assert streamed.model_dump(exclude={"sent"}) == unstreamed.model_dump(exclude={"sent"})


def test_anthropic_connections_use_tcp_keepalive(monkeypatch):
    options, set_option = [], socket.socket.setsockopt
    monkeypatch.setattr(
        socket.socket, "setsockopt", lambda *args: options.append(args[1:]) or set_option(*args)
    )
    with Loopback(echo_prompts):
        build_provider(ANTHROPIC).complete(REQUEST)
    assert (socket.SOL_SOCKET, socket.SO_KEEPALIVE, True) in options


def test_stream_timeout_is_restarted_by_events_but_not_pings():
    deltas, pings = (EVENTS[:3] + [event] * 50 + EVENTS[3:] for event in (EVENTS[3], {"type": "ping"}))
    with Loopback(echo_prompts, scripted_faults=[None, make_stream(deltas, 0.04), make_stream(pings, 0.04)]):
        build_provider(ANTHROPIC, max_tokens=LARGE_MAX_TOKENS).complete(
            REQUEST
        )  # loads the SDK's event types
        claude = build_provider(ANTHROPIC, {"timeout": 1.5, "attempts": 1}, max_tokens=LARGE_MAX_TOKENS)
        assert claude.complete(REQUEST).text == "st" * 50 + "streamed"
        assert "ReadTimeout" in capture_outage(claude)


@pytest.mark.parametrize("last_events", [[], [{"type": "error", "error": {"type": "overloaded_error"}}]])
def test_interrupted_stream_is_retried_and_charged(last_events):
    lost_attempts = []
    with (
        Loopback(lambda *_: "whole", scripted_faults=[make_stream(EVENTS[:4] + last_events)]),
        SpendingMeter(Spend()).reserve_spend(Spend(), lambda: lost_attempts.append(True)),
    ):
        assert build_provider(ANTHROPIC, max_tokens=LARGE_MAX_TOKENS).complete(REQUEST).text == "whole"
    assert len(lost_attempts) == 1


@pytest.mark.parametrize(
    "response",
    [
        Response({"error": FILTER_ERROR}, 400),
        make_stream([*EVENTS[:4], {"type": "error", "error": FILTER_ERROR}]),
    ],
)
def test_filtered_stream_maps_to_blocked_reply(response):
    with Loopback(echo_prompts, scripted_faults=[response]):
        assert build_provider(ANTHROPIC, max_tokens=LARGE_MAX_TOKENS).complete(REQUEST).outcome == "blocked"


@pytest.mark.parametrize("is_own_server", [False, True])
def test_gemini_request_includes_server_timeout(is_own_server):
    with Loopback(echo_prompts) as server, Loopback(echo_prompts) as gateway:
        build_provider(GEMINI, {"timeout": 45}, base_url=server.url if is_own_server else None).complete(
            REQUEST
        )
    assert [call.headers["x-server-timeout"] for call in server.calls + gateway.calls] == ["45"]


def test_gemini_continuation_resumes_after_retry():
    scripted_faults = [make_partial_response("one "), 503, make_partial_response("two ")]
    with Loopback(
        lambda *_: Response(make_gemini_body("three", input_tokens=4)), scripted_faults=scripted_faults
    ) as server:
        reply = build_provider(GEMINI, max_tokens=100).complete(REQUEST)
    assert (type(reply), reply.text, reply.outcome) == (Reply, "one two three", "answered")
    assert reply.usage == Usage(input_tokens=12, output_tokens=65)
    assert [call.body.get("continuationToken") for call in server.calls] == [None, *["bmV4dA=="] * 3]
    assert [call.body["generationConfig"]["maxOutputTokens"] for call in server.calls] == [100, 70, 70, 40]


@pytest.mark.parametrize(("input_tokens", "output_tokens"), [(4, 25), (18, 1), (0, 0)])
def test_unbounded_continuation_is_cut_off_within_reservation(input_tokens, output_tokens):
    with Loopback(lambda *_: make_partial_response("more", input_tokens, output_tokens)):
        gemini = build_provider(GEMINI, max_tokens=100)
        reply = gemini.complete(REQUEST)
    reserved = estimate_max_usage(gemini.settings, REQUEST)
    assert (type(reply), reply.outcome) == (Reply, "cut_off")
    assert reply.usage.input_tokens + reply.usage.output_tokens <= reserved.input_tokens + 100


def test_failed_continuation_is_charged():
    lost_attempts = []
    with (
        Loopback(echo_prompts, scripted_faults=[make_partial_response("one"), 401]),
        SpendingMeter(Spend()).reserve_spend(Spend(), lambda: lost_attempts.append(True)),
    ):
        assert "HTTP 401" in capture_outage(build_provider(GEMINI))
    assert len(lost_attempts) == 1


@pytest.mark.parametrize(
    ("fault", "error", "request_count"),
    [("drop", CapReachedError, 2), (504, CapReachedError, 2), (503, Outage, 6)],
)
def test_dollar_cap_counts_only_possibly_billed_attempts(fault, error, request_count):
    settings = ModelSettings(spec="anthropic:claude-sonnet-5-5")
    dollars = 2.5 * compute_cost(settings, estimate_max_usage(settings, REQUEST), {})
    with Loopback(echo_prompts, fault_rate=1, faults=[fault]) as server, pytest.raises(error):
        make_capped_provider(settings, dollars).complete(REQUEST)
    assert len(server.calls) == request_count


def test_concurrent_lost_attempts_never_exceed_the_cap():
    meter = SpendingMeter(Spend(calls=5))

    def send_request(_):
        with (
            pytest.raises(CapReachedError),
            meter.reserve_spend(Spend(calls=1), lambda: meter.record_spend(Spend(calls=1))),
        ):
            client.complete(REQUEST)

    with Loopback(echo_prompts, fault_rate=1, faults=["drop"]) as server, ThreadPoolExecutor(4) as pool:
        client = build_provider(OPENAI, {"concurrency": 1})
        list(pool.map(send_request, range(4)))
    assert len(server.calls) == 5


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("spec", MODELS)
def test_timed_out_attempts_count_against_caps_across_resumes(spec):
    command = [
        "practice",
        write_study(SMALL_STUDY + "[transport]\ntimeout = 0.5\nattempts = 20\n", spec),
        "-o",
        "run",
    ]
    with Loopback(make_scripted_model(), fault_rate=1, faults=["hang"]) as server:
        for _ in range(2):  # the cap allows two attempts of 16,000 tokens
            assert "--max-tokens" in run_cli(*command, "--max-tokens", 45_000, exit_code=3).stderr
            assert len(server.calls) == 2
    lost_calls = [call for call in read_json_lines("run/calls.jsonl") if call["stage"] == "practice"]
    assert [(call["discarded"], call["reply"].get("usage")) for call in lost_calls] == [(True, None)] * 2
    with Loopback(make_scripted_model()):
        run_cli(*command, "--max-tokens", 200_000)
    assert read_json_lines("run/practice.jsonl")[0]["verdict"] == "accepted"


@pytest.mark.usefixtures("working_directory")
def test_study_stops_on_blocked_preflight_call_but_not_on_blocked_prompt():
    blocked = Response({"error": {"code": "cyber_policy"}}, 400)
    with Loopback(make_scripted_model(), scripted_faults=[blocked], interceptor=lambda _: blocked) as server:
        assert "content filter" in run_cli("practice", write_study(), "-o", "run", exit_code=3).stderr
        server.interceptor = None
        run_cli("practice", "study.toml", "-o", "run")
    assert [practice_round["verdict"] for practice_round in read_json_lines("run/practice.jsonl")] == [
        "no program",
        "accepted",
    ]
