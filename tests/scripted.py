"""Scripted model replies, a small study and a CLI runner. The replies are not evidence about the method."""

import json
import random
import re
import textwrap
from pathlib import Path

from click.testing import CliRunner

from bbo_env.cli import main
from bbo_env.policies.sandbox.interpreter import load_packaged_program

STRATEGY_TEXT = (
    "You start at the centre. Probe one input at a time. Keep what helps you. Then shrink your steps."
)
STRATEGY_TABLE = [{"behaviour": f"behaviour {i}", "principle": f"principle {i}"} for i in range(6)]
OBJECTIVE_SOURCE = """
import random

def objective(x, seed):
    rng = random.Random(seed)
    return sum([abs(value - rng.uniform(-4, 4)) for value in x])
"""
SMALL_STUDY = """
dim = 2
budget = 6
[practice]
rounds = 2
instances = 8
[gate]
instances = 8
[evaluate]
problems = ["quadratic", "bbob:15"]
instances = 3
policies = ["champion", "random"]
"""


def make_code_reply(code):
    """Return a reply with one line of prose and `code` in a fenced block."""
    return f"An idea.\n```python\n{code}\n```"


def make_distill_reply(text=STRATEGY_TEXT, table=STRATEGY_TABLE):
    """Return the JSON reply to a distill request."""
    return json.dumps({"table": table, "text": text})


def make_step_reply(system, prompt):
    """Return a point or a batch that is seeded by the request, so that every run of a study is identical."""
    lower, upper = (json.loads(re.search(rf"{side} bounds: (.*)", prompt)[1]) for side in ("Lower", "Upper"))
    rng = random.Random(system + prompt)
    point_count = int(match[1]) if (match := re.search(r"exactly (\d+) different points", prompt)) else 1
    points = [list(map(rng.uniform, lower, upper, strict=True)) for _ in range(point_count)]
    return json.dumps({"points": points})


def detect_stage(system):
    """Return the stage of a request from its system prompt."""
    stages_by_marker = {
        "def optimize": "practice",
        "def objective": "examiner",
        '"table"': "distill",
        '"points"': "step",
    }
    return next((stage for marker, stage in stages_by_marker.items() if marker in system), "sentence")


def make_scripted_model(**replies):
    """Return a reply function for `Loopback`.

    Args:
        replies: Overrides by stage. Each is a string, or a function of the system prompt and the prompt.
    """
    replies = {
        "practice": make_code_reply(load_packaged_program("coordinate")),
        "examiner": make_code_reply(OBJECTIVE_SOURCE),
        "distill": make_distill_reply(),
        "sentence": json.dumps({"text": "You probe each input and keep what helps."}),
        "step": make_step_reply,
    } | replies

    def generate_reply(system, prompt):
        reply = replies[detect_stage(system)]
        return reply(system, prompt) if callable(reply) else reply

    return generate_reply


def write_study(text=SMALL_STUDY, spec="openai:loop-1", name="study.toml"):
    """Write the TOML `text` and the model `spec` to the file `name`, and return `name`."""
    Path(name).write_text(f'model = "{spec}"\n{textwrap.dedent(text)}')
    return name


def run_cli(*arguments, exit_code=0):
    """Run `bbo` in this process, and assert its exit code. An unhandled exception propagates."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def read_json_lines(path):
    """Return the objects in a JSON Lines file."""
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
