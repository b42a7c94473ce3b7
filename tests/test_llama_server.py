"""Tests of the `openai` and `anthropic` providers against llama.cpp's server. `.ci/llama.sh` sets it up.

The model is tiny, so this checks only the wire formats, not the optimisation quality.
"""

import os
import socket
import subprocess

import gymnasium as gym
import httpx2
import pytest
import tenacity

from bbo_env.policies import make_policy, run_episode
from bbo_env.policies.providers.base import ModelSettings, Outage, Request, Transport
from bbo_env.policies.providers.registry import make_provider

SERVER_PATH, MODEL_PATH = os.environ.get("BBO_LLAMA_SERVER"), os.environ.get("BBO_LLAMA_MODEL")
pytestmark = pytest.mark.skipif(
    not (SERVER_PATH and MODEL_PATH), reason="set BBO_LLAMA_SERVER and BBO_LLAMA_MODEL"
)
MAX_TOKENS = 20


@pytest.fixture(scope="module")
def server_url():
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --alias smol -c 2048 -np 1 -t 1 --temp 0"
    url = f"http://127.0.0.1:{port}"

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(httpx2.HTTPError),
        stop=tenacity.stop_after_delay(60),
        wait=tenacity.wait_fixed(0.2),
    )
    def wait_until_ready():
        assert process.poll() is None, "llama-server stopped"
        httpx2.get(f"{url}/health", trust_env=False).raise_for_status()

    with subprocess.Popen([SERVER_PATH, "-m", MODEL_PATH, *options.split()]) as process:
        try:
            wait_until_ready()
            yield url
        finally:
            process.kill()


@pytest.fixture(params=[("openai", "/v1"), ("anthropic", "")], ids=lambda case: case[0])
def provider(request, server_url):
    name, path = request.param
    settings = ModelSettings(spec=f"{name}:smol", base_url=server_url + path, max_tokens=MAX_TOKENS)
    return make_provider(settings, Transport(timeout=120))


def test_llm_policy_completes_a_short_episode(provider):
    replies = []

    class RecordingProvider:
        def complete(self, request):
            replies.append(provider.complete(request))
            return replies[-1]

    env = gym.make("bbo/Quadratic-v0", dim=2, budget=2)
    episode = run_episode(env, make_policy("llm", model=RecordingProvider()), 0)
    assert (episode.error, len(episode.ys)) == (None, 2)
    assert replies
    for reply in replies:
        assert reply.text
        assert reply.outcome in ("answered", "cut_off")
        assert reply.model_version == "smol"
        assert reply.usage.input_tokens > 50
        assert 0 < reply.usage.output_tokens <= MAX_TOKENS


def test_reply_exceeding_max_tokens_is_cut_off(provider):
    reply = provider.complete(Request(key="k", system="", prompt="Write a long story about a lighthouse."))
    assert (reply.outcome, reply.usage.output_tokens) == ("cut_off", MAX_TOKENS)


def test_oversized_prompt_raises_outage_with_server_error(provider):
    with pytest.raises(Outage, match=r"HTTP 400.*context"):
        provider.complete(Request(key="k", system="", prompt="word " * 3000))
