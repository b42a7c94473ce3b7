"""A report never overwrites a user's file or the report on another spec."""

import shutil
from pathlib import Path

import pytest
from campaign_files import run_report, write_campaign
from run_factories import create_benchmark_run

LEGACY_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>spec.toml · bbo-env</title>
<style></style></head><body>An annotation.</body></html>"""


@pytest.fixture
def spec(tmp_path):
    """Return the path of a campaign spec with an empty table."""
    return write_campaign(tmp_path, 'minimize = "wear"\n[factors]\nload = [0, 1]', {"load": [], "wear": []})


@pytest.fixture(params=["spec", "run", "recorded"])
def source_and_page(request, tmp_path, spec, monkeypatch):
    """Return an argument of `bbo report`, and the default path of its page."""
    monkeypatch.chdir(tmp_path)
    if request.param == "spec":
        return spec, tmp_path / "report.html"
    directory = create_benchmark_run(tmp_path / "runs/demo", {"a": [None]}).path
    if request.param == "run":
        return directory, directory / "report.html"
    monkeypatch.setattr("bbo_env.protocols.report.page.write.RECORDED_DIRECTORY", directory.parent)
    return directory, tmp_path / "demo-report.html"


def write_page(*arguments):
    """Run `bbo report` with `arguments`, and return the path of the page that it wrote."""
    return Path(run_report(*arguments).rpartition("Report: ")[2].strip())


def read_title(path):
    """Return the source name in the `<title>` of the page at `path`."""
    return path.read_text(encoding="utf-8").partition("<title>")[2].partition(" ·")[0]


@pytest.mark.parametrize("kind", ["foreign", "edited", "link", "dangling link", "directory"])
def test_existing_file_is_kept_and_the_report_uses_a_sibling_path(source_and_page, tmp_path, kind):
    source, default_path = source_and_page
    assert write_page(source) == write_page(source) == default_path
    original, target = default_path.read_bytes(), tmp_path / "target.html"
    default_path.unlink()
    if kind == "directory":
        default_path.mkdir()
    elif kind.endswith("link"):
        default_path.symlink_to(target)
        if kind == "link":
            target.write_bytes(original)
    else:
        default_path.write_bytes(
            original.replace(b"<h1>", b"<h1>Draft: ") if kind == "edited" else b"<p>Mine"
        )

    def get_file_state():
        return default_path.lstat().st_ino, default_path.is_file() and default_path.read_bytes()

    expected = get_file_state(), target.exists()
    path = write_page(source)
    assert path == write_page(source) != default_path
    assert path.read_bytes() == original
    assert (get_file_state(), target.exists()) == expected
    path.write_text("Also mine")
    assert write_page(source).read_bytes() == original
    assert path.read_text() == "Also mine"


def test_legacy_report_is_renamed_with_its_content_unchanged(source_and_page):
    source, default_path = source_and_page
    default_path.write_text(LEGACY_PAGE, encoding="utf-8")
    assert write_page(source) == default_path
    assert default_path.with_suffix(".old.html").read_text(encoding="utf-8") == LEGACY_PAGE


def test_two_specs_in_one_directory_each_keep_one_page(spec, tmp_path):
    other_spec = shutil.copy(spec, tmp_path / "other.toml")
    run_report(spec)
    assert "The report on spec.toml is now" in run_report(other_spec)
    titles = {path.name: read_title(path) for path in tmp_path.glob("*.html")}
    assert titles == {"report.html": "other.toml", "report.spec-toml.html": "spec.toml"}
    run_report(spec)
    titles = {path.name: read_title(path) for path in tmp_path.glob("*.html")}
    assert titles == {"report.html": "spec.toml", "report.other-toml.html": "other.toml"}


def test_out_replaces_only_a_report_or_an_empty_file(spec, tmp_path):
    (path := tmp_path / "page.html").touch()
    assert write_page(spec, "--out", path) == write_page(spec, "--out", path) == path
    (link := tmp_path / "link.html").symlink_to(path)
    assert "is not a page" in run_report(spec, "--out", link, exit_code=2)
    path.write_text("<p>Mine")
    output = run_report(spec, "--out", path, exit_code=2)
    assert "is not a page" in output and "No conclusion" not in output
    assert (path.read_text(), link.is_symlink()) == ("<p>Mine", True)
