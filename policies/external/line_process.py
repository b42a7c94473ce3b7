"""A child process with a line-based request-reply protocol, which terminates when its parent does."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread

from bbo_env.policies.base import PolicyError

MAX_LINE_BYTES = 10_000_000
EXIT_TIMEOUT_SECONDS = 2
_MAX_STDERR_BYTES = 600

# The watchdog leads the child's process group, and kills the group when its standard input receives a byte
# or closes. This also works if the parent process is killed by SIGKILL.
_WATCHDOG_CODE = "import os; os.read(0, 1); os.killpg(0, 9)"
_WRAPPED_KILL_STATUSES = (128 + 9, 128 + 15)  # SIGKILL and SIGTERM, as a shell or a launcher reports them


class ProcessKilledError(PolicyError):
    """The child process was terminated by a signal, which may have been external."""


class LineProcess:
    """Starts `command`, and exchanges lines with it over its standard input and output."""

    def __init__(self, command: list[str]) -> None:
        self._stderr_file = tempfile.TemporaryFile()  # noqa: SIM115
        self._watchdog = None
        if os.name == "posix":
            watchdog_command = [sys.executable, "-I", "-S", "-c", _WATCHDOG_CODE]
            self._watchdog = subprocess.Popen(watchdog_command, stdin=subprocess.PIPE, process_group=0)
        try:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr_file,
                process_group=self._watchdog.pid if self._watchdog else None,
            )
        except OSError as error:
            self._release_resources()
            raise PolicyError(f"Cannot start {command[0]}: {error.strerror}.") from None
        self._is_awaiting_reply = False

    def send_request(self, line: str, timeout: float) -> bytes:
        """Write `line` to the child, and wait up to `timeout` seconds for its reply line.

        Raises:
            ProcessKilledError: The child was terminated by a signal before it completed its reply.
            PolicyError: No valid line arrived. The message includes the end of the child's standard error.
        """
        reply_future: Future[bytes] = Future()
        self._is_awaiting_reply = True
        Thread(target=self._exchange_lines, args=(line, reply_future), daemon=True).start()
        try:
            reply = reply_future.result(timeout)
        except TimeoutError:
            raise self._make_error(f"gave no reply in {timeout:g} s; it must flush each line") from None
        self._is_awaiting_reply = False
        if len(reply) > MAX_LINE_BYTES:
            raise self._make_error(f"wrote a line of more than {MAX_LINE_BYTES:,} bytes")
        if not reply.endswith(b"\n"):  # end of file, possibly in the middle of a reply
            with suppress(subprocess.TimeoutExpired):
                exit_status = self._child.wait(EXIT_TIMEOUT_SECONDS)
                error = self._make_error(f"ended with status {exit_status} before its reply")
                if exit_status < 0 or exit_status in _WRAPPED_KILL_STATUSES:
                    raise ProcessKilledError(str(error))
                if not reply:
                    raise error
        if not reply:
            raise self._make_error("closed its standard output")
        return reply

    def close(self) -> None:
        """Close the child's input, wait up to `EXIT_TIMEOUT_SECONDS`, then kill its process group."""
        assert self._child.stdin and self._child.stdout
        if not self._is_awaiting_reply:
            with suppress(OSError, subprocess.TimeoutExpired):
                self._child.stdin.close()
                self._child.wait(EXIT_TIMEOUT_SECONDS)
        self._child.kill()
        self._child.wait()
        self._release_resources()
        if not self._is_awaiting_reply:  # otherwise the exchange thread uses both pipes until it exits
            self._child.stdout.close()

    def _release_resources(self) -> None:
        if self._watchdog:
            self._watchdog.communicate(b"\n")
        self._stderr_file.close()

    def _exchange_lines(self, line: str, reply_future: Future[bytes]) -> None:
        assert self._child.stdin and self._child.stdout
        with suppress(OSError):  # a terminated child is detected by its empty reply
            self._child.stdin.write(line.encode() + b"\n")
            self._child.stdin.flush()
        reply_future.set_result(self._child.stdout.readline(MAX_LINE_BYTES + 1))

    def _make_error(self, reason: str) -> PolicyError:
        self._stderr_file.seek(max(self._stderr_file.seek(0, os.SEEK_END) - _MAX_STDERR_BYTES, 0))
        stderr_tail = self._stderr_file.read().decode(errors="replace").strip()
        suffix = f" Its standard error ends: {stderr_tail}" if stderr_tail else ""
        return PolicyError(f"The command {reason}.{suffix}")
