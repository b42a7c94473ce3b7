"""Tests of `ModelPolicy`, its prompts, and the parsing of model replies."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import run_cli

from bbo_env.errors import InputError, ReplyPendingError
from bbo_env.function import FunctionEnv
from bbo_env.policies import make_policy, run_episode
from bbo_env.policies.llm.parsing import UnusableReplyError, parse_points
from bbo_env.policies.providers.base import Reply
from bbo_env.problems import make_problem
from bbo_env.protocols.authoring.audit import audit_text, split_sentences
from bbo_env.protocols.authoring.code_replies import extract_code
from bbo_env.protocols.runtime.replay import is_equal_up_to_rounding

fast_settings = settings(derandomize=True, max_examples=200, deadline=None, database=None)


class StubProvider:
    """Returns `replies` in order, repeats the last one, and records the requests."""

    def __init__(self, *replies):
        self.replies = replies
        self.requests = []

    def complete(self, request):
        self.requests.append(request)
        reply = self.replies[min(len(self.requests), len(self.replies)) - 1]
        return Reply(text=reply) if isinstance(reply, str) else reply


def run_with_replies(*replies, env=None):
    """Run an episode of the `llm` policy, and return its trajectory and requests."""
    provider = StubProvider(*replies)
    episode = run_episode(env or make_problem("quadratic", 2, 2), make_policy("llm", provider), 0)
    return episode, provider.requests


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{"points": [[1, 2]]}\n```',
        'I think {so}. {"points": [[1, 2]]} Done.',
        'Draft: {"points": [[0, 0]]}. Better: {"points": [[1, 2]]}',
        '{"points": [1, 2]}',
        '{"points": [["1", "2e0"]]}',
        "{'points': [[1, 2]]}",
        '{"points": [[1, 2], [3, 4], "past the budget"]}',
    ],
)
def test_parse_points_accepts_common_formats(text):
    assert parse_points(Reply(text=text), dim=2, max_points=1).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ('{"points": [[1]]}', "exactly 2 numbers"),
        ('{"points": [[NaN, 1]]}', "finite"),
        ('{"points": []}', "at least one"),
        ('{"points": [[1, 2]]} no: {"points": [[1, ', "not valid JSON"),
        ("No idea.", "no JSON object"),
        (Reply(text='{"points": [[1, 2]]}', outcome="cut_off"), "cut off"),
        (Reply(text="", outcome="refused"), "refusal"),
    ],
)
def test_unusable_reply_is_retried_with_the_reason(reply, reason):
    episode, requests = run_with_replies(reply, '{"points": [[1, 2], [3, 4], [5, 5]]}')
    assert reason in requests[1].prompt
    assert episode.xs == [[1, 2], [3, 4]]
    assert episode.counters == {"turns": 1, "unusable_answers": 1}


def test_step_falls_back_to_counted_seeded_random_point():
    episode, requests = run_with_replies("prose")
    assert len(requests) == len({request.key for request in requests}) == 6
    assert episode.counters["random_steps"] == 2
    assert episode.xs == run_with_replies("other prose")[0].xs


def test_prompt_includes_outcomes_and_feasibility_but_no_names():
    bounds = {"secret_dose": (0, 1), "secret_kind": {"values": ["alpha", "beta"]}}
    env = FunctionEnv(lambda _: (1 / 3, {"secret_rating": 0.5}), bounds, 2, ["secret_rating >= 0.8"])
    prompt = run_with_replies('{"points": [[7, 0.2, 0.6]]}', env=env)[1][1].prompt
    assert "c1 >= 0.8" in prompt
    assert "x = [1, 0, 1], y = 0.333333, c1 = 0.5, infeasible" in prompt
    assert "secret" not in prompt
    assert "alpha" not in prompt


def test_files_provider_raises_until_reply_file_exists(working_directory):
    env, policy = make_problem("quadratic", 2, 1), make_policy("llm", "files:exchange")
    with pytest.raises(ReplyPendingError):
        run_episode(env, policy, 0)
    (request_path,) = (working_directory / "exchange/requests").iterdir()
    (working_directory / "exchange/replies" / request_path.name).write_bytes(
        b'\xef\xbb\xbf{"points":\r\n[[1, 2]]}'
    )
    assert run_episode(env, policy, 0).xs == [[1, 2]]
    with pytest.raises(ReplyPendingError):  # a different request does not match that reply file
        run_episode(make_problem("quadratic", 3, 1), policy, 0)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [(b"x" * 1_000_001, "limit"), ("[1]".encode("utf-16"), "UTF-8")],
    ids=["big", "utf16"],
)
def test_unreadable_reply_file_raises_input_error(working_directory, reply, reason):
    env, policy = make_problem("quadratic", 2, 1), make_policy("llm", "files:exchange")
    with pytest.raises(ReplyPendingError):
        run_episode(env, policy, 0)
    (request_path,) = (working_directory / "exchange/requests").iterdir()
    (working_directory / "exchange/replies" / request_path.name).write_bytes(reply)
    with pytest.raises(InputError, match=f"{request_path.name}.*{reason}"):
        run_episode(env, policy, 0)


def test_model_policy_requires_a_model():
    with pytest.raises(InputError, match="needs a model"):
        make_policy("llm")


json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=3), children, max_size=2)
    ),
)


@fast_settings
@given(st.text(), json_values)
def test_arbitrary_reply_is_parsed_or_rejected(prose, value):
    reply = Reply(text=f"{prose}{json.dumps({'points': value})}")
    for parse in (lambda: extract_code(reply, "optimize"), lambda: audit_text(value, 10)):
        with pytest.raises(UnusableReplyError):
            parse()
    try:
        points = parse_points(reply, 2, 2)
    except UnusableReplyError:
        return
    assert points.shape in [(1, 2), (2, 2)]
    assert np.isfinite(points).all()


@fast_settings
@given(st.text(), st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1))
def test_last_answer_is_parsed_after_arbitrary_prose(prose, points):
    text = f'{{"points": [[9, 9]]}}{prose} {json.dumps({"points": points})}'
    assert parse_points(Reply(text=text), 2, len(points)).tolist() == [list(point) for point in points]


def test_deeply_nested_json_is_rejected():
    with pytest.raises(UnusableReplyError):
        parse_points(Reply(text='{"points": ' + "[" * 100_000), 2, 1)


def test_extract_code_returns_last_block_defining_the_function():
    text = "Why.\n```python\ndef optimize(a): 1\n```\n```py\r\ndef optimize(b): 2\r\n```\n```\noutput\n```"
    assert extract_code(Reply(text=text), "optimize") == ("Why.", "def optimize(b): 2\n")


def test_split_sentences_does_not_split_numbers():
    assert split_sentences("1. Step by 0.2. Then stop!\n2. Again") == [
        "1. Step by 0.2.",
        "Then stop!",
        "2. Again",
    ]


def test_replay_comparison_tolerates_only_rounding():
    assert is_equal_up_to_rounding("y = 1.23457, x = 0", "y = 1.23456, x = 1e-17")
    assert not is_equal_up_to_rounding("y = 1.23457", "y = 1.235")
    assert not is_equal_up_to_rounding("y = 1", "z = 1")
    assert not is_equal_up_to_rounding("better on 12 of 16.", "better on 11 of 16.")


def test_prompt_includes_names_only_with_description_and_outside_benchmarks(working_directory):
    factors, answer = {"dose": (0, 1), "salt": {"values": ["NaCl", "KCl"]}}, '{"points": [[0.5, 1, 0]]}'
    for description in ("", "A salt bath"):
        env = FunctionEnv(lambda setting: 0.0, factors, budget=1, description=description)
        [request] = run_with_replies(answer, env=env)[1]
        assert [word in request.prompt for word in ("salt bath", "'dose'", "KCl")] == [bool(description)] * 3
    Path("family.py").write_text(
        f"def make(seed):\n    return dict(fn=len, bounds={factors}, description='A salt bath')"
    )
    run_cli("bench", "-p", "llm", "--model", "files:exchange", "-f", "family.py:make", "-n", 1, exit_code=3)
    [request_path] = Path("exchange/requests").iterdir()
    assert "salt" not in request_path.read_text()
