"""Locating, reading and verifying a seal, and building a policy from its text or its champion."""

import json
from pathlib import Path
from typing import Any

from pydantic import AliasPath, BaseModel, Field, ValidationError

from bbo_env.errors import InputError, make_unknown_name_error
from bbo_env.io import compute_digest, to_canonical_json
from bbo_env.policies.base import Policy
from bbo_env.policies.llm.parsing import PARSER_VERSION
from bbo_env.policies.llm.policy import ModelLike, ModelPolicy
from bbo_env.policies.providers.base import ModelSettings
from bbo_env.policies.specialist.experience import Experience
from bbo_env.schema import format_validation_error, read_text
from bbo_env.space import Factor
from bbo_env.task import Task
lazy from bbo_env.policies.specialist.champion import Champion, make_specialist

RECORDED_DIRECTORY = Path(__file__).parent / "recorded"
MAX_SEAL_BYTES = 20_000_000


class Harness(BaseModel, frozen=True):
    """The fields of a seal that are required to deploy it.

    Attributes:
        text: The distilled strategy text.
        champion: The source code of the champion program.
        budget: The evaluations in an episode, or None for each problem's own.
        batch_size: The evaluations in a batch, or None for each problem's own.
        bounds: The lower and upper bounds of each practice problem.
        factors: The named factors, in their order during practice. Empty in format 1.
        experience: The practice evaluations, if the seal is a specialist's.
    """

    text: str
    champion: str
    templates: dict[str, str]
    parser_version: int
    model: ModelSettings | None
    dim: int
    budget: int | None
    batch_size: int | None = Field(None, validation_alias=AliasPath("plan", "batch_size"))
    bounds: dict[str, tuple[list[float], list[float]]] = {}
    factors: tuple[tuple[str, Factor], ...] = ()
    experience: Experience | None = None
    sha256: str

    @property
    def default_model(self) -> ModelSettings | None:
        """The sealed model, or None for a `files:` model, whose directory is specific to the original run."""
        return None if self.model is None or self.model.spec.startswith("files:") else self.model

    def require_text(self) -> None:
        """Raise `InputError` if this is a specialist's seal, which has no strategy text."""
        if self.experience:
            raise InputError("That seal is a specialist's, which has no text. Deploy it as champion:SEAL.")


def list_recorded_runs() -> list[str]:
    """Return the sorted names of the recorded runs that ship with the package."""
    return sorted(path.parent.name for path in RECORDED_DIRECTORY.glob("*/manifest.json"))


def locate_run(name: str) -> Path:
    """Resolve `name` as an existing path, or else as the name of a recorded run."""
    if Path(name).exists():
        return Path(name)
    recorded_runs = list_recorded_runs()
    if name in recorded_runs:
        return RECORDED_DIRECTORY / name
    if Path(name).name == name and not Path(name).suffix:
        raise make_unknown_name_error("folder or recorded run", name, recorded_runs)
    raise InputError(f"{name} does not exist.")


def locate_seal(name: str) -> Path:
    """Return the seal's path. `name` is a seal file, a run directory or the name of a recorded run."""
    path = locate_run(name)
    return path / "seal.json" if path.is_dir() else path


def read_seal(path: Path) -> dict[str, Any]:
    """Read a seal as JSON, and verify its SHA-256 digest and its canonical serialisation."""
    text = read_text(path, MAX_SEAL_BYTES)
    try:
        seal = json.loads(text)
        content = {key: value for key, value in seal.items() if key != "sha256"}
        is_intact = (
            seal["sha256"] == compute_digest(to_canonical_json(content))
            and path.read_bytes() == to_canonical_json(seal).encode()
        )
    except ValueError, KeyError, AttributeError, RecursionError:
        raise InputError(f"{path} is damaged, or is not a seal.") from None
    if not is_intact:
        raise InputError(f"{path} was changed after sealing: it does not match its own SHA-256.")
    return seal


def read_harness(name: str) -> Harness:
    """Read and validate the seal that `locate_seal(name)` finds."""
    try:
        harness = Harness.model_validate(read_seal(locate_seal(name)))
    except ValidationError as error:
        raise InputError(f"{name} is not a seal: {format_validation_error(error)}") from None
    if harness.parser_version > PARSER_VERSION:
        raise InputError(
            f"{name} was sealed by a newer bbo-env: `parser_version` is {harness.parser_version}, and this "
            f"version supports up to {PARSER_VERSION}. Upgrade to use it."
        )
    return harness


class HarnessPolicy(ModelPolicy):
    """A `ModelPolicy` with a seal's strategy text and prompt templates.

    Args:
        name: A seal file, a run directory or the name of a recorded run.
        model: The model to call. The default is the sealed model.
    """

    def __init__(self, name: str, model: ModelLike | None = None) -> None:
        self._harness = harness = read_harness(name)
        harness.require_text()
        super().__init__(model or harness.default_model, harness.text, harness.templates)

    def reset(self, task: Task, seed: int) -> None:
        factor_names = list(task.space.factors)
        sealed_names = [name for name, _ in self._harness.factors]
        if factor_names != sealed_names and set(factor_names) == set(sealed_names):
            raise InputError(
                f"The text was written for the factors in this order: {sealed_names}, got {factor_names}. "
                "Declare them in the sealed order."
            )
        super().reset(task, seed)


def load_champion(name: str) -> Policy:
    """Build a policy from the champion of the seal that `locate_seal(name)` finds."""
    harness = read_harness(name)
    if harness.experience:
        return make_specialist(harness.champion, harness.experience)
    return Champion(harness.champion, harness.factors, harness.bounds.values())
