"""`bbo prior`: a model-written prior for a table spec."""

import os
from pathlib import Path

import click

from bbo_env.cli import common
from bbo_env.errors import InputError
from bbo_env.paths import to_stored_path
lazy from bbo_env.policies.providers.cost_cap import make_capped_provider
lazy from bbo_env.protocols.authoring.prior import write_prior
lazy from bbo_env.tables.campaign import read_campaign


@click.command()
@click.argument("spec", type=common.PATH)
@click.option("--model", required=True, help="gemini:ID, anthropic:ID, openai:ID or files:DIR.")
@click.option("--out", "-o", type=common.PATH, help="The file to write.  [default: prior.py, beside SPEC]")
def prior(spec: Path, model: str, out: Path | None) -> None:
    """Ask a model which settings it expects to do well, and save that as a prior.

    The model sees the spec's description, goals and factors, and never a result.
    """
    campaign = read_campaign(spec)
    table_spec = campaign.spec
    if not table_spec.description.strip():
        raise InputError(f'{spec} needs a description = "..." that tells the model what the system is.')
    out = out or spec.parent / (table_spec.prior or "prior.py")
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and is never overwritten. Move it, or name another file with --out.")
    if not os.access(out.parent, os.W_OK):
        raise InputError(f"{out.parent} is not a writable directory.")
    source = write_prior(
        make_capped_provider(model),
        table_spec.description,
        campaign.space,
        table_spec.optimization_config,
        table_spec.rules,
    )
    with out.open("x", encoding="utf-8") as file:
        file.write(f"# Model-written by {model!r}, which saw the description and no result.\n{source}")
    click.echo(out)
    name = to_stored_path(out, spec.parent)
    advice = "" if name == table_spec.prior else f' To use it, put prior = "{name}" at the top of {spec}.'
    click.echo(f"Read it, and correct what you know better.{advice}", err=True)
