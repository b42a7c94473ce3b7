"""`bbo report`: the summary and HTML report of a campaign or a run."""

from pathlib import Path

import click

from bbo_env.cli import common
from bbo_env.errors import InputError
lazy from bbo_env.policies.seals import locate_run
lazy from bbo_env.protocols.campaign.report.write import CampaignReport
lazy from bbo_env.protocols.folder import RunFolder
lazy from bbo_env.protocols.report import summarise, write_report
lazy from bbo_env.protocols.report.exports.csv_files import require_empty_directory
lazy from bbo_env.protocols.report.exports.public import write_public_export
lazy from bbo_env.protocols.report.exports.write import write_exports
lazy from bbo_env.protocols.report.parts.page_file import check_replaceable
lazy from bbo_env.tables.spec import parse_pins


@click.command()
@click.argument("sources", metavar="SPEC|LOG|DIR...", nargs=-1, required=True)
@click.option("--out", type=common.PATH, metavar="FILE", help="Write the page here, instead of report.html.")
@click.option(
    "--set", "pins", metavar="NAME=VALUE", multiple=True, help="Pin a spec's factor or column to one value."
)
@click.option(
    "--export", type=common.PATH, metavar="DIR", help="Write a run's CSV, Markdown, LaTeX, SVG and IOH logs."
)
@click.option(
    "--public", type=common.PATH, metavar="DIR", help="Write a table run's results, renamed and normalised."
)
@common.json_option
def report(
    sources: tuple[str, ...],
    out: Path | None,
    pins: tuple[str, ...],
    export: Path | None,
    public: Path | None,
    as_json: bool,
) -> None:
    """Print what a campaign or a run shows, and write report.html beside it.

    A campaign is a SPEC in TOML, or the LOG of `minimize`. DIR is a run folder in any state, or the name of a
    recorded run. Several benchmark folders are merged, and their page is ./merged-report.html.
    """
    path = Path(sources[0])
    if campaigns := [source for source in sources if _is_campaign(Path(source))]:
        if len(sources) > 1:
            raise InputError(f"Only benchmark folders can be merged, and {campaigns[0]} is a spec or a log.")
        if export or public:
            raise InputError(
                "--export and --public are for run folders. For a campaign, use --json or --out."
            )
        _report_campaign(path, out, pins, as_json)
    elif pins:
        raise InputError(f"--set is for a spec or a log, and {sources[0]} is not a file.")
    else:
        _report_runs(sources, out, export, public, as_json)


def _is_campaign(path: Path) -> bool:
    return path.is_file() or (path.suffix.lower() == ".toml" and not path.is_dir())


def _report_campaign(path: Path, out: Path | None, pins: tuple[str, ...], as_json: bool) -> None:
    if out:
        check_replaceable(out)
    campaign_report = CampaignReport.from_file(path, parse_pins(pins))
    common.print_result(campaign_report, as_json)
    page_path = campaign_report.write_page(out or path.with_name("report.html"), is_default_path=out is None)
    click.echo(f"\nReport: {page_path}", err=True)


def _report_runs(
    run_names: tuple[str, ...], out: Path | None, export: Path | None, public: Path | None, as_json: bool
) -> None:
    for target in filter(None, [export, public]):
        require_empty_directory(target)
        if out and out.resolve().is_relative_to(target.resolve()):
            raise InputError(f"--out must be outside {target}, which has to be empty.")
    if export and public:
        outer, inner = sorted([export.resolve(), public.resolve()])
        if inner.is_relative_to(outer):
            raise InputError("--export and --public need separate directories, neither inside the other.")
    if public and len(run_names) > 1:
        raise InputError("--public takes one run folder.")
    run_stores = [RunFolder(locate_run(name)) for name in run_names]
    if out:
        check_replaceable(out)
        if any(out.resolve() in set(store.list_paths()) - {store.report_path} for store in run_stores):
            raise InputError(f"{out} is a file of the run's record. Give --out another name.")
    summary = summarise(run_stores)
    common.print_result(summary, as_json)
    click.echo(f"\nReport: {write_report(run_stores, summary, out)}", err=True)
    if public:
        write_public_export(summary, public)
        click.echo(f"Public export: {public}", err=True)
    if export:
        write_exports(summary, export)
        click.echo(f"Export: {export}", err=True)
