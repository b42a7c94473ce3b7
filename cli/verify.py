"""`bbo verify`: the integrity check of a run folder or a seal."""

import json

import click

from bbo_env.cli import common
from bbo_env.errors import RunFailedError, escape_control_characters
lazy from bbo_env.policies.seals import locate_run
lazy from bbo_env.protocols.verify import verify_run


@click.command()
@click.argument("path")
@click.option("--expect", metavar="HASH", help="The SHA-256 that was published for the seal.")
@common.json_option
def verify(path: str, expect: str | None, as_json: bool) -> None:
    """Check a run folder or a seal, and name what changed."""
    result = verify_run(locate_run(path), expect)
    if as_json:
        click.echo(json.dumps(result.as_json(), indent=1))
    if result.errors:
        raise RunFailedError("\n".join(["Verification failed.", *result.errors]))
    if not as_json:
        counts = f"{result.episode_count:,} episodes, {result.reevaluated_count:,} of them evaluated again."
        lines = [
            f"Verified. Seal: {result.seal_sha256 or 'none'}",
            *([counts] if result.episode_count else []),
            *result.notes,
        ]
        click.echo(escape_control_characters("\n".join(lines)))
