"""A policy that asks a language model for points, with an optional strategy text."""

from collections import Counter
from functools import partial
from pathlib import Path

from bbo_env.errors import InputError
from bbo_env.policies.base import Policy
from bbo_env.policies.llm.parsing import parse_points, request_and_parse
from bbo_env.policies.llm.step_prompt import build_step_prompt, count_open_batch_slots
from bbo_env.policies.llm.templates import Templates, load_packaged_templates, render_template
from bbo_env.policies.providers.base import ModelSettings, Provider, Request
from bbo_env.policies.providers.registry import make_provider
from bbo_env.schema import read_text
from bbo_env.space import Array
from bbo_env.task import Observation, Task

MAX_TEXT_BYTES = 100_000

ModelLike = str | ModelSettings | Provider


class ModelPolicy(Policy):
    """Sends the model one stateless request per step, which contains the full history.

    If the task has batches, one request asks for a whole batch. After an unusable reply, the request is
    repeated with the rejection reason. After three unusable replies, the step falls back to random points.

    Args:
        model: A model spec, model settings or a provider.
        text: A strategy text to append to the system prompt. It changes no other part of a request.
        templates: Prompt templates that override the packaged ones. An older seal has only some of them.
    """

    stateless = True

    def __init__(self, model: ModelLike | None, text: str = "", templates: Templates | None = None) -> None:
        if model is None:
            raise InputError("This policy needs a model: set the `model` option, such as anthropic:ID.")
        if isinstance(model, str | ModelSettings):
            model = make_provider(ModelSettings.from_input(model, "model"))
        self._provider = model
        self._templates = {**load_packaged_templates(), **(templates or {})}
        self._system_prompt = f"{render_template(self._templates, 'system')}\n\n{text.strip()}".strip()

    def reset(self, task: Task, seed: int) -> None:
        super().reset(task, seed)
        self._counters: Counter[str] = Counter()

    def act(self, observation: Observation) -> Array:
        evaluation_count = int(observation["count"])
        request = Request(
            key=f"{self.seed:08x}-step{evaluation_count + 1:02}",
            system=self._system_prompt,
            prompt=build_step_prompt(self._templates, self.task, observation),
        )
        min_points = count_open_batch_slots(self.task, evaluation_count)
        max_points = min_points if self.task.batch_size > 1 else self.task.budget - evaluation_count
        parse_reply = partial(parse_points, dim=self.task.dim, max_points=max_points, min_points=min_points)
        points, rejection_reasons = request_and_parse(self._provider, request, parse_reply, self._templates)
        self._counters += Counter(
            turns=1, unusable_answers=len(rejection_reasons), random_steps=int(points is None)
        )
        return self.task.space.sample(self.step_rng(observation), min_points) if points is None else points

    def counters(self) -> dict[str, int]:
        return dict(self._counters)


def read_strategy(path: str) -> str:
    """Read a strategy text from a UTF-8 file. An empty file raises `InputError`."""
    text = read_text(Path(path), MAX_TEXT_BYTES).strip()
    if not text:
        raise InputError(f"{path} is empty.")
    return text


def load_strategy_policy(path: str, model: ModelLike | None) -> ModelPolicy:
    """Build the `text:PATH` policy, a `ModelPolicy` with the strategy text in `path`."""
    return ModelPolicy(model, read_strategy(path))
