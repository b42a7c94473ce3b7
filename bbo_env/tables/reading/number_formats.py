"""Find the cells that a workbook displays as percentages. Calamine reads values but no number formats."""

import io
import posixpath
import re
import struct
import zipfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

lazy import xlrd

from bbo_env.errors import InputError

type RowsByColumn = dict[int, list[range]]  # zero-based indexes, counted from cell A1

_BUILTIN_FORMATS = {"9": "0%", "10": "0.00%"}
_LITERAL_TEXT = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')


def find_percent_cells(path: Path, content: bytes, title: str) -> RowsByColumn:
    """Return the cells of worksheet `title` that have a percent format, in an xlsx, ods or xls file."""
    try:
        if not content.startswith(b"PK"):
            return _scan_xls(content, title)
        archive = zipfile.ZipFile(io.BytesIO(content))
        return (
            _scan_ods(archive, title) if "content.xml" in archive.namelist() else _scan_xlsx(archive, title)
        )
    except LookupError, ValueError, expat.ExpatError, ElementTree.ParseError, struct.error, xlrd.XLRDError:
        raise InputError(
            f"Cannot read the number formats of {path}, which mark its percentages. Save it as .xlsx or CSV."
        ) from None


def _is_percent_format(code: str) -> bool:
    """Return whether the format multiplies by 100. A quoted or escaped percent sign does not."""
    return "%" in _LITERAL_TEXT.sub("", code)


def _scan_xlsx(archive: zipfile.ZipFile, title: str) -> RowsByColumn:
    parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}

    def parse_part(name: str) -> ElementTree.Element:
        return ElementTree.fromstring(archive.read(parts[name]))

    sheet_ids = {
        sheet.get("name"): value
        for sheet in parse_part("xl/workbook.xml").iterfind(".//{*}sheet")
        for key, value in sheet.attrib.items()
        if key.endswith("}id")
    }
    styles = _list_percent_styles(parse_part("xl/styles.xml")) if "xl/styles.xml" in parts else set()
    if not styles:
        return {}
    targets = {link.get("Id"): link.get("Target", "") for link in parse_part("xl/_rels/workbook.xml.rels")}
    part = posixpath.normpath(posixpath.join("/xl", targets[sheet_ids[title]]))[1:].lower()
    cells: RowsByColumn = defaultdict(list)
    row, reference, offset = -1, "A", -1

    def handle_start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal row, reference, offset
        if tag == "c" or tag.endswith(":c"):  # without `r`, a cell follows the previous one
            reference, offset = (attributes["r"], 0) if "r" in attributes else (reference, offset + 1)
            if attributes.get("s", "0") in styles:
                _append_rows(cells[parse_column_index(reference) + offset], row, 1)
        elif tag == "row" or tag.endswith(":row"):
            row, reference, offset = int(attributes.get("r", row + 2)) - 1, "A", -1

    _stream_elements(archive, parts[part], handle_start_element)
    return cells


def parse_column_index(reference: str) -> int:
    """Return the zero-based column of a reference such as `AB12`."""
    number = 0
    for letter in reference.rstrip("0123456789").upper():
        number = 26 * number + ord(letter) - 64
    return number - 1


def _list_percent_styles(stylesheet: ElementTree.Element) -> set[str]:
    custom = stylesheet.iterfind("{*}numFmts/{*}numFmt")
    codes = _BUILTIN_FORMATS | {entry.get("numFmtId", ""): entry.get("formatCode", "") for entry in custom}
    return {
        str(index)
        for index, style in enumerate(stylesheet.iterfind("{*}cellXfs/{*}xf"))
        if _is_percent_format(codes.get(style.get("numFmtId", ""), ""))
    }


def _scan_ods(archive: zipfile.ZipFile, title: str) -> RowsByColumn:
    cells: RowsByColumn = defaultdict(list)
    is_selected, row, row_count, column = False, 0, 0, 0

    def handle_start_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal is_selected, row, row_count, column
        if tag == "table:table":
            is_selected, row, row_count = attributes.get("table:name") == title, 0, 0
        elif tag == "table:table-row":
            row, row_count, column = row + row_count, int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            first, column = column, column + int(attributes.get("table:number-columns-repeated", 1))
            if is_selected and attributes.get("office:value-type") == "percentage":
                for index in range(first, min(column, 2**14)):
                    _append_rows(cells[index], row, row_count)

    _stream_elements(archive, "content.xml", handle_start_element)
    return cells


def _scan_xls(content: bytes, title: str) -> RowsByColumn:
    workbook = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=io.StringIO())
    formats = {
        key for key, entry in workbook.format_map.items() if _is_percent_format(entry.format_str or "")
    }
    sheet = workbook.sheet_by_name(title)
    cells: RowsByColumn = defaultdict(list)
    for row in range(sheet.nrows if formats else 0):
        for column in range(sheet.ncols):
            if workbook.xf_list[sheet.cell_xf_index(row, column)].format_key in formats:
                _append_rows(cells[column], row, 1)
    return cells


def _append_rows(spans: list[range], start: int, count: int) -> None:
    """Append `count` rows from `start`, and merge them with the last span if they are adjacent to it."""
    first = spans.pop().start if spans and spans[-1].stop == start else start
    spans.append(range(first, start + count))


def _stream_elements(
    archive: zipfile.ZipFile, part: str, handle_start_element: Callable[[str, dict[str, str]], None]
) -> None:
    parser = expat.ParserCreate()
    parser.StartElementHandler = handle_start_element
    with archive.open(part) as stream:
        parser.ParseFile(stream)
