"""Tests that only the text after a model's thinking blocks is parsed as its answer."""

import json
from pathlib import Path

import gymnasium as gym
import pytest
from loopback import Loopback
from scripted import (
    OBJECTIVE_SOURCE,
    SMALL_STUDY,
    STRATEGY_TEXT,
    make_code_reply,
    make_distill_reply,
    make_scripted_model,
    make_step_reply,
    read_json_lines,
    run_cli,
    write_study,
)

from bbo_env.policies import make_policy, run_episode
from bbo_env.policies.llm.parsing import UnusableReplyError, parse_points
from bbo_env.policies.llm.thinking import strip_thinking
from bbo_env.policies.providers.base import Reply
from bbo_env.policies.sandbox.interpreter import load_packaged_program
from bbo_env.protocols import distill


@pytest.mark.parametrize(
    "thinking",
    [
        "<think>draft</think>",
        "draft\n</think>",
        "Sure. <THINKING>draft</THINKING>",
        "<think>one</think>draft<think>two</think>",
        "<think>I end with </think> later. draft</think>",
        "<think>\n```python\nan unclosed block</think>",
        "```python\nan unclosed block\n</think>",
        "```python\ndraft\n```</think>",
        "it's a 5\" step</think>",
        "[THINK]draft[/THINK]",
        "<|channel|>analysis<|message|>draft<|end|><|start|>assistant<|channel|>final<|message|>",
    ],
)
@pytest.mark.parametrize("answer", ['{"points": [[1]]}', "```python\nx = 1\n```", "\n```\nx = 1\n```", ""])
def test_strip_thinking_removes_tagged_blocks(thinking, answer):
    assert strip_thinking(thinking + answer) == answer


@pytest.mark.parametrize(
    "answer",
    [
        "I think that a < b.",
        "No `<think>` tag is needed.",
        '{"text": "You write no </think> or <think> tag."}',
        "Idea.\n```python\nx = 1  # not <think>\ny = 'a </think>'\n```",
    ],
)
def test_strip_thinking_keeps_quoted_tags(answer):
    assert strip_thinking(answer) == strip_thinking(f"<think>draft</think>{answer}") == answer


@pytest.mark.parametrize(
    "template", ["<think>%s", "Well. <think>%s", "%s</think>\n", "<think></think><think>%s"]
)
def test_reply_with_only_thinking_is_unusable(template):
    with pytest.raises(UnusableReplyError, match="no answer after its thinking"):
        parse_points(Reply(text=template % '{"points": [[1, 2]]}'), dim=2, max_points=1)


def test_custom_provider_thinking_is_not_evaluated():
    texts = ['{"points": [[4, 4]]}</think>I am unsure.', '{"points": [[1, 2]]}']

    class CustomProvider:
        def complete(self, request):
            return Reply(text=texts.pop(0))

    env = gym.make("bbo/Quadratic-v0", dim=2, budget=1)
    episode = run_episode(env, make_policy("llm", model=CustomProvider()), 0)
    assert [list(point) for point in episode.xs] == [[1, 2]]


@pytest.mark.usefixtures("working_directory")
def test_thinking_is_stored_but_excluded_from_results_and_prompts():
    def prepend_draft(draft, answer):
        return f"<think>DRAFT\n{draft}\n</think>\n{answer}"

    answer = make_scripted_model(
        practice=prepend_draft(
            make_code_reply("def optimize(*_): DRAFT"), load_packaged_program("coordinate")
        ),
        examiner=prepend_draft(make_code_reply("def objective(*_): DRAFT"), OBJECTIVE_SOURCE),
        distill=prepend_draft(make_distill_reply("You DRAFT."), make_distill_reply()),
        step=lambda system, prompt: prepend_draft('{"points": [[0, 0]]}', make_step_reply(system, prompt)),
    )
    study = SMALL_STUDY.replace("[practice]", "[practice]\nexaminer = true").replace(', "bbob:15"', "")
    with Loopback(answer) as server:
        run_cli("run", write_study(study), "-o", "run")
    assert not any("DRAFT" in call.system + call.prompt for call in server.calls)
    assert "DRAFT" not in Path("run/practice.jsonl").read_text()
    assert json.loads(Path("run/seal.json").read_text())["text"] == STRATEGY_TEXT
    assert all("DRAFT" in call["reply"]["text"] for call in read_json_lines("run/calls.jsonl")[1:])


def test_strategy_text_inside_thinking_is_not_parsed():
    rows = [{"behaviour": "probes each axis", "principle": "estimate slopes"}] * distill.TABLE_ROW_COUNT
    text = f"<think>{json.dumps({'text': STRATEGY_TEXT})}</think>{json.dumps({'table': rows})}"
    with pytest.raises(UnusableReplyError, match='"text"'):
        distill._parse_strategy(None, Reply(text=text, outcome="answered"))
