"""The `exec:COMMAND` policy: an optimiser in a child process, which communicates in JSON lines."""

import json
import math
import os
import shlex
import shutil
import tempfile
from dataclasses import asdict
from typing import Any

from pydantic import Field, ValidationError

from bbo_env.errors import InputError, RunInterruptedError
from bbo_env.policies.base import Finished, Policy, PolicyError
from bbo_env.policies.external.line_process import LineProcess, ProcessKilledError
from bbo_env.schema import Record, format_validation_error
from bbo_env.task import Observation, Task

PROTOCOL_VERSION = 1
TIMEOUT_VARIABLE = "BBO_EXEC_TIMEOUT"


class _ExecSettings(Record):
    """Validates the reply timeout, in seconds."""

    timeout: float = Field(gt=0, le=1e6)


class _PointsReply(Record):
    """The schema of a reply line."""

    points: list[list[float]]


class ExternalPolicy(Policy):
    """Starts `command`, without a shell, once for each episode.

    Each request is one line that contains the task and the full history. The reply is one line,
    `{"points": [[...], ...]}`; an empty list ends the episode. A process that is terminated by a signal is
    restarted, and the episode's requests are replayed. The policy fails only if that happens twice at the
    same request.

    Args:
        command: The command line, which is split by `shlex`.
        timeout: Seconds to wait for each reply. The default is `$BBO_EXEC_TIMEOUT`, or else 600.
    """

    def __init__(self, command: str, timeout: float | None = None) -> None:
        try:
            self._command = shlex.split(command.replace("\\", "/") if os.name == "nt" else command)
        except ValueError as error:
            raise InputError(f"Cannot parse the command {command!r}: {error}.") from None
        if not self._command:
            raise InputError("'exec:' needs a command, as in 'exec:python optimiser.py'.")
        if shutil.which(self._command[0]) is None:
            raise InputError(f"Cannot run {self._command[0]!r}: there is no such executable file.")
        raw_timeout = os.environ.get(TIMEOUT_VARIABLE, 600) if timeout is None else timeout
        self._timeout = _ExecSettings.from_input({"timeout": raw_timeout}, TIMEOUT_VARIABLE).timeout
        self._process: LineProcess | None = None

    def reset(self, task: Task, seed: int) -> None:
        self.close()
        super().reset(task, seed)
        self._process = LineProcess(self._command)
        # Stored on disk, because each request contains the full history.
        self._answered_requests = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115

    def act(self, observation: Observation) -> list[list[float]]:
        assert self._process is not None
        request = json.dumps(self._build_request(observation))
        try:
            line = self._process.send_request(request, self._timeout)
        except ProcessKilledError:
            line = self._restart_process().send_request(request, self._timeout)
        self._answered_requests.write(request + "\n")
        try:
            points = _PointsReply.model_validate_json(line).points
        except ValidationError as error:
            raise PolicyError(
                f'The command must reply {{"points": [[...]]}} and log to standard error. '
                f"It wrote {line[:200].decode(errors='replace').strip()!r} "
                f"({format_validation_error(error)})."
            ) from None
        if not points:
            raise Finished
        for point in points:
            if len(point) != self.task.dim:
                raise PolicyError(f"The command gave {len(point)} numbers for {self.task.dim} axes.")
        return points

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.close()
            self._answered_requests.close()
            del self._answered_requests  # makes a closed policy picklable

    def _restart_process(self) -> LineProcess:
        """Start the command again, and replay the answered requests to restore its state."""
        assert self._process is not None
        killed_process = self._process
        self._process = LineProcess(self._command)
        killed_process.close()
        self._answered_requests.seek(0)
        try:
            for request in self._answered_requests:
                self._process.send_request(request.rstrip("\n"), self._timeout)
        except ProcessKilledError:
            raise RunInterruptedError(
                f"The process of {self._command[0]!r} was killed twice. Run the command again."
            ) from None
        return self._process

    def _build_request(self, observation: Observation) -> dict[str, Any]:
        task = self.task
        history = task.history(observation)
        return {
            "protocol": PROTOCOL_VERSION,
            "seed": int(self.seed),
            "budget": int(task.budget),
            "remaining": int(task.budget - observation["count"]),
            "lower": task.lower.tolist(),
            "upper": task.upper.tolist(),
            "factors": [
                {
                    "name": name,
                    "axis": task.space.axes[name].start,
                    **factor.model_dump(exclude_defaults=True),
                }
                for name, factor in task.space.factors.items()
            ],
            "constraints": [str(constraint) for constraint in task.constraints],
            "batch_size": int(task.batch_size),
            "noisy": task.noisy,
            "rules": list(task.rules),
            "goals": [asdict(goal) for goal in task.goals],
            "baseline": None if task.baseline is None else task.baseline.tolist(),
            "x": history.x.tolist(),
            "y": [None if math.isnan(y) else y for y in history.y.tolist()],
            "slack": [
                None if is_failed else slack.tolist()
                for is_failed, slack in zip(history.failed, history.slack, strict=True)
            ],
            "pending": task.pending_points.tolist(),
        }
