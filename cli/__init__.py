"""The `bbo` command. Each command imports what it needs when it runs, so that `--help` starts fast."""

import io
import sys
from typing import Any

import click

from bbo_env import __version__
from bbo_env.cli.bench import bench
from bbo_env.cli.init import init, list_names
from bbo_env.cli.prior import prior
from bbo_env.cli.report import report
from bbo_env.cli.stages import distill, evaluate, gate, practice, seal
from bbo_env.cli.study import replicate, run
from bbo_env.cli.suggest import suggest
from bbo_env.cli.verify import verify
from bbo_env.errors import (
    GateFailedError,
    InputError,
    RunFailedError,
    RunInterruptedError,
    escape_control_characters,
)

_EXIT_CODES: dict[type[BaseException], int] = {
    InputError: 2,
    RunInterruptedError: 3,
    GateFailedError: 4,
    RunFailedError: 1,
}


class _CommandGroup(click.Group):
    """A command group that converts expected exceptions into one message and an exit code."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        # Windows would give a pipe cp1252, which has no λ. A terminal keeps its encoding, and gets escapes.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
        return super().main(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except tuple(_EXIT_CODES) as error:
            message = str(error)
            exit_code = next(
                code for error_type, code in _EXIT_CODES.items() if isinstance(error, error_type)
            )
        except BrokenPipeError:
            raise
        except OSError as error:
            message, exit_code = f"Stopped: {error}. What was stored is kept; run the command again.", 3
        except KeyboardInterrupt:
            message, exit_code = "Interrupted. What was stored is kept; run the command again.", 3
        click.echo(escape_control_characters(message), err=True)
        sys.exit(exit_code)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_CommandGroup,
    commands=[
        run,
        bench,
        suggest,
        prior,
        report,
        verify,
        init,
        list_names,
        practice,
        gate,
        distill,
        seal,
        evaluate,
        replicate,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__)
def main() -> None:
    """Black-box optimisation in about 20 evaluations.

    Exit status: 0 done, 1 failed, 2 bad input, 3 waiting or stopped and resumable, 4 gate failed.
    """
