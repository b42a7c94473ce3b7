"""Request bodies for each model, validation of model settings, costs, and the preflight call of a run."""

import json
from pathlib import Path

import pytest
from loopback import MODELS, Loopback, Response
from scripted import make_scripted_model, read_json_lines, run_cli, write_study

from bbo_env.errors import InputError
from bbo_env.policies.providers.base import ModelSettings, Outage, Request, Usage
from bbo_env.policies.providers.cost_cap import make_capped_provider
from bbo_env.policies.providers.openai import OpenAIProvider
from bbo_env.policies.providers.registry import get_preferred_request_options, make_provider
from bbo_env.policies.providers.spending import CapReachedError, compute_cost

pytestmark = pytest.mark.usefixtures("working_directory")

REQUEST = Request(key="k", system="", prompt="Next point?")
ADAPTIVE_THINKING = {"type": "adaptive", "display": "summarized"}
TINY_STUDY = """
dim = 2
budget = 4
[practice]
rounds = 1
instances = 4
[gate]
instances = 2
threshold = 1e9
[evaluate]
problems = ["quadratic"]
instances = 1
policies = []
"""


def reply_hello(system, prompt):
    return "hello"


def capture_request_body(spec, **options):
    """Return the body of the request that a provider with these settings sends to a loopback server."""
    with Loopback(reply_hello) as server:
        make_provider(ModelSettings(spec=spec, **options)).complete(REQUEST)
    return server.calls[0].body


def make_bad_request_response(message):
    return Response({"error": {"message": message}}, 400)


def reject_unsupported_parameters(call):
    """Simulate an Azure deployment, under a custom name, of a model whose reasoning cannot be disabled."""
    if "max_tokens" in call.body:
        return make_bad_request_response(
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        )
    if call.body.get("reasoning_effort") in ("none", "minimal"):
        return make_bad_request_response("Unsupported value for 'reasoning_effort'.")


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("gemini-3.5-flash-lite", {}, "MINIMAL"),
        ("gemini-3.5-flash-lite", {"thinking": True}, "MEDIUM"),
        ("gemini-3.8-flash", {}, "LOW"),
        ("gemini-4-neon", {"effort": "xhigh"}, "XHIGH"),
        ("gemini-2.5-flash-lite", {}, 0),
    ],
)
def test_gemini_request_maps_thinking_options(name, options, expected):
    config = capture_request_body(f"gemini:{name}", **options)["generationConfig"]["thinkingConfig"]
    assert [value for key, value in config.items() if key.startswith("thinking")] == [expected]


@pytest.mark.parametrize(
    ("name", "options", "thinking", "effort"),
    [
        ("claude-haiku-5-5", {}, {"type": "disabled"}, None),
        ("claude-sonnet-5-5", {}, {"type": "between_tools"}, None),
        ("claude-sonnet-5-6", {}, ADAPTIVE_THINKING, "low"),
        ("claude-opus-5-5", {"effort": "max"}, ADAPTIVE_THINKING, "max"),
        ("claude-sonnet-5-5", {"thinking": True}, ADAPTIVE_THINKING, None),
        ("claude-haiku-4-5", {"thinking": True}, {"type": "enabled", "budget_tokens": 12_000}, None),
        ("claude-haiku-4-5", {"effort": "minimal"}, {"type": "enabled", "budget_tokens": 1024}, None),
    ],
)
def test_anthropic_request_maps_thinking_options(name, options, thinking, effort):
    body = capture_request_body(f"anthropic:{name}", **options)
    assert (body["thinking"], body.get("output_config", {}).get("effort")) == (thinking, effort)


@pytest.mark.parametrize(
    ("name", "options", "token_limit_key", "effort"),
    [
        ("gpt-6-luna", {}, "max_completion_tokens", "none"),
        ("gpt-6-luna", {"thinking": True}, "max_completion_tokens", "medium"),
        ("gpt-6.2-sol", {}, "max_completion_tokens", "low"),
        ("openai/gpt-6.2-sol", {"effort": "high"}, "max_completion_tokens", "high"),
        ("gpt-4o", {}, "max_tokens", None),
        ("qwen3:8b", {}, "max_tokens", "none"),
    ],
)
def test_openai_request_maps_reasoning_effort_and_token_limit(name, options, token_limit_key, effort):
    body = capture_request_body(f"openai:{name}", **options)
    assert (body["model"], body[token_limit_key], body.get("reasoning_effort")) == (name, 16_000, effort)


def test_code_execution_and_temperature_are_sent_only_if_configured():
    gemini, claude, openai = MODELS
    assert not any({"tools", "temperature"} & set(capture_request_body(spec)) for spec in MODELS)
    assert capture_request_body(gemini, code_execution=True)["tools"] == [{"codeExecution": {}}]
    assert capture_request_body(claude, code_execution=True)["tools"][0]["name"] == "code_execution"
    assert capture_request_body(gemini, temperature=0)["generationConfig"]["temperature"] == 0
    assert (
        capture_request_body(openai, temperature=0)["temperature"]
        == capture_request_body("openai:gpt-6-luna", temperature=0)["temperature"]
        == 0
    )


def test_first_accepted_request_variant_is_reused_for_unknown_model():
    attempts = []
    with Loopback(
        reply_hello, interceptor=lambda call: attempts.append(call) or reject_unsupported_parameters(call)
    ):
        provider = make_provider(ModelSettings(spec="openai:our-deployment"))
        assert provider.complete(REQUEST).sent == {"max_completion_tokens": 16_000, "reasoning_effort": "low"}
        attempt_count = len(attempts)
        provider.complete(REQUEST)
    assert len(attempts) == attempt_count + 1


def test_request_rejected_in_all_variants_discards_no_variant():
    with Loopback(
        reply_hello,
        interceptor=lambda _: make_bad_request_response("The prompt and max_tokens exceed the context."),
    ) as server:
        provider = make_provider(ModelSettings(spec="openai:local"))
        with pytest.raises(Outage, match="exceed the context"):
            provider.complete(REQUEST)
        server.interceptor = None
        assert provider.complete(REQUEST).sent["reasoning_effort"] == "none"


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("gemini:gemini-2.5-flash", {}, "answers in its name. Its successor is gemini:gemini-3.5-flash-lite"),
        ("gemini:gemini-2.5-pro", {"vertex": True}, "2026-10-20. Its successor is gemini:gemini-3.8-flash"),
        ("openai:gpt-5-2025-08-07", {}, "retired on 2026-12-11. Its successor is openai:gpt-6"),
        ("anthropic:claude-sonnet-4-5", {}, "Its successor is anthropic:claude-sonnet-5"),
        ("gemini:gemini-3.8-flash", {"temperature": 0}, "`temperature`: it would ignore it"),
        ("gemini:gemini-3.8-flash", {"effort": "minimal"}, "It takes low, medium, high."),
        ("gemini:gemma-3-27b-it", {"thinking": True}, "does not support thinking"),
        ("anthropic:claude-sonnet-4-6", {"effort": "xhigh"}, "It takes low, medium, high, max."),
        ("anthropic:claude-haiku-4-5", {"thinking": True, "max_tokens": 1000}, "`max_tokens` must be higher"),
        ("openai:gpt-6.2-sol", {"temperature": 0}, "`temperature`"),
        ("openai:gpt-6-luna", {"effort": "max"}, "It takes low, medium, high, xhigh."),
        ("openai:gpt-4o", {"effort": "low"}, "`effort`: the model does not support thinking"),
        ("openai:gpt-6-luna", {"effort": "low", "thinking": False}, "leave out `thinking = false`"),
    ],
)
def test_unsupported_model_settings_are_rejected_without_api_key(spec, options, message):
    with pytest.raises(InputError, match=message):
        make_provider(ModelSettings.from_input({"spec": spec, **options}, "model"))


def test_vendor_prices_and_retirements_do_not_apply_to_custom_base_url():
    local = ModelSettings(spec="openai:gpt-4", base_url="http://localhost:8080/v1")
    assert get_preferred_request_options(local)["max_tokens"] == 16_000
    assert compute_cost(local, Usage(input_tokens=1000), {}) is None
    regional = ModelSettings(spec="openai:gpt-6-luna", base_url="https://eu.api.openai.com/v1")
    assert compute_cost(regional, Usage(input_tokens=1000), {}) > 0


def test_capped_provider_stops_before_exceeding_cost_cap():
    settings = ModelSettings(spec="openai:gpt-6.2-sol", max_tokens=100)
    with Loopback(lambda *_: "word" * 99) as server:
        provider, costs = make_capped_provider(settings, 0.005), []
        with pytest.raises(CapReachedError, match="cap on dollars"):
            while len(costs) < 20:
                costs.append(compute_cost(settings, provider.complete(REQUEST).usage, {}))
        assert 0.003 < sum(costs) <= 0.005
        assert len(server.calls) == len(costs)
        with pytest.raises(InputError, match="unknown"):
            make_capped_provider("openai:loop-1", 1)


def test_cache_write_tokens_cost_more_than_input_tokens():
    claude = ModelSettings(spec="anthropic:claude-sonnet-5-5")
    uncached_cost, cache_write_cost = (
        compute_cost(claude, Usage(input_tokens=1000, cache_write_tokens=n), {}) for n in (0, 1000)
    )
    assert cache_write_cost == pytest.approx(1.25 * uncached_cost)


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_retired_executor_aborts_study_before_any_request(options):
    with Loopback(make_scripted_model()) as server:
        study = write_study(TINY_STUDY + 'executors = ["gemini:gemini-2.5-pro"]')
        assert "gemini-3.8-flash" in run_cli("run", study, "-o", "run", *options, exit_code=2).stderr
    assert not (server.preflight_calls or server.calls or Path("run").exists())


@pytest.mark.parametrize("executor", ["gemini:typo", "anthropic:typo", "openai:typo"])
def test_unknown_executor_fails_preflight_before_practice(executor):
    not_found = Response({"error": {"message": "No such model."}}, 404)
    with Loopback(
        make_scripted_model(), interceptor=lambda call: call.model == "typo" and not_found
    ) as server:
        message = run_cli(
            "run", write_study(TINY_STUDY + f'executors = ["{executor}"]'), "-o", "run", exit_code=3
        ).stderr
    assert executor in message
    assert "No such model" in message
    assert not (server.calls or Path("run").exists())


@pytest.mark.parametrize(
    ("name", "served_model", "exit_code"),
    [
        ("gemini:gemini-3.5-flash", "gemini-3.5-flash-lite", 2),
        ("openai:gpt-4o", "gpt-4o-2024-08-06", 0),
        ("openai:gpt-5.6", "gpt-5.6-sol", 0),
        ("openai:our-deployment", "gpt-6-luna", 0),
    ],
)
def test_rerouted_model_is_rejected_but_alias_is_accepted(name, served_model, exit_code):
    with Loopback(make_scripted_model(), version=served_model) as server:
        result = run_cli("practice", write_study(TINY_STUDY, name), "-o", "run", exit_code=exit_code)
    assert (f"Use gemini:{served_model}" in result.stderr, not server.calls) == (
        exit_code == 2,
        exit_code == 2,
    )


def test_request_options_are_sealed_pinned_and_replayed(monkeypatch):
    study = write_study(
        TINY_STUDY + 'executors = ["openai:loop-1", { spec = "openai:loop-1", effort = "high" }]'
    )
    with Loopback(make_scripted_model(), interceptor=reject_unsupported_parameters) as server:
        run_cli("practice", study, "-o", "run")
        server.interceptor = None  # a lower effort is now accepted, which must not change this run
        with monkeypatch.context() as patch:
            patch.setattr(OpenAIProvider, "get_request_variants", lambda *_: [{"max_tokens": 1}])
            assert "would now ask with" in run_cli("run", study, "-o", "run", exit_code=2).stderr
        run_cli("run", study, "-o", "run")
    assert len(server.preflight_calls) == 2
    assert {call.body["reasoning_effort"] for call in server.calls} == {"low", "high"}
    assert json.loads(Path("run/seal.json").read_text())["sent"] == {
        "openai:loop-1": {"max_completion_tokens": 16_000, "reasoning_effort": "low"},
        "openai:loop-1 thinking=True effort=high": {
            "max_completion_tokens": 16_000,
            "reasoning_effort": "high",
        },
    }
    assert "harness+think+high" in {episode["arm"] for episode in read_json_lines("run/episodes.jsonl")}
    run_cli("verify", "run")
    run_cli("run", "--model", "replay:run", "-o", "again")
    assert Path("again/seal.json").read_bytes() == Path("run/seal.json").read_bytes()


def test_cost_estimate_includes_mandatory_reasoning_tokens():
    tokens_without_reasoning, tokens_with_reasoning = (
        json.loads(run_cli("run", "--model", f"openai:{name}", "--dry-run", "--json").stdout)["output_tokens"]
        for name in ("gpt-6-luna", "gpt-6.2-sol")
    )
    assert tokens_with_reasoning > tokens_without_reasoning


def test_cost_estimate_reports_when_cap_would_be_exceeded():
    command = ["run", "--model", "openai:gpt-6.2-sol", "--dry-run", "--max-dollars"]
    assert ["over the cap" in run_cli(*command, cap).stdout for cap in (1, 1000)] == [True, False]
