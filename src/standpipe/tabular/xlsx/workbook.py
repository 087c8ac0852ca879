"""Converts one sheet of a workbook to CSV, so that titles and blank rows share one code path."""

import codecs
import tempfile
from collections.abc import Callable, Iterator
from typing import NamedTuple

from standpipe.errors import AmbiguousFileError, BadFileError
from standpipe.tabular.archives import open_document_zip
from standpipe.tabular.batch import TablePart
from standpipe.tabular.delimited.splitting import read_head, split_delimited
from standpipe.tabular.settings import MAX_SHARED_TEXT_BYTES, ReadSettings
from standpipe.tabular.xlsx import csv_writer, formula_checks, number_formats, xml_parsing
from standpipe.tabular.xlsx.exclusions import ExcludedRows
from standpipe.tabular.xlsx.merged_cells import MergedCells
from standpipe.tabular.xlsx.package import WorkbookPackage
from standpipe.tabular.xlsx.shared_strings import SharedStrings
from standpipe.tabular.xlsx.sheet import SheetCells, read_sheet_cells

_MAX_CHUNK_BYTES = 1 << 20  # XML parsing is the bottleneck, so larger chunks only cost memory


class _SheetInfo(NamedTuple):
    title: str
    part: str
    is_visible: bool


class _OpenSheet(NamedTuple):
    """A sheet's cells. `merges` and `excluded_rows` are complete once `cells` is exhausted."""

    cells: Iterator[SheetCells]
    merges: MergedCells
    excluded_rows: ExcludedRows


def split_workbook(
    blocks: Iterator[bytes], member: str | None, settings: ReadSettings, chunk_bytes: int
) -> TablePart | None:
    """Return the header and chunks of the selected sheet, or None if it has no header."""
    with tempfile.TemporaryFile() as file:
        file.writelines(blocks)
        package = WorkbookPackage(open_document_zip(file, settings.max_unpacked_bytes))
        cells, merges, excluded_rows = _open_selected_sheet(package, settings)
        cells = excluded_rows.record_lines(merges.record_row_widths(cells))
        # The writer spools all cells before its first block, so `file` can be closed after that.
        head, csv_blocks = read_head(csv_writer.write_csv_blocks(cells))
    head = head.removeprefix(codecs.BOM_UTF8)
    csv_settings = settings.model_copy(update={"delimiter": "comma"})
    chunk_bytes = min(chunk_bytes, _MAX_CHUNK_BYTES)
    part = split_delimited(head, csv_blocks, member, csv_settings, chunk_bytes, is_sheet=True)
    if not part:
        return None
    if part.header_line:
        merges.check_below_header(head, part.header_line)
    return excluded_rows.filter_part(part)


def _open_selected_sheet(package: WorkbookPackage, settings: ReadSettings) -> _OpenSheet:
    workbook_xml = package.workbook_xml
    is_1904 = any(
        properties.get("date1904") in {"1", "true"}
        for properties in workbook_xml.iterfind("{*}workbookPr")
    )
    style_formatters = [
        number_formats.build_formatter(number_format, is_1904, settings.decimal_separator)
        for number_format in _read_number_formats(package)
    ]
    strings = SharedStrings(_read_shared_string_chunks(package))

    def open_sheet(sheet: _SheetInfo, hidden_rows: str | None) -> _OpenSheet:
        merges, excluded_rows = MergedCells(), ExcludedRows(hidden_rows)
        excluded_rows.add_tables(package.read_tables(sheet.part))
        chunks = xml_parsing.iter_xml_chunks(
            package.archive, sheet.part, b"sheetData", b"row", merges.read_merge_ranges
        )
        cells = read_sheet_cells(
            chunks,
            strings,
            style_formatters,
            formula_checks.needs_recalculation(workbook_xml),
            excluded_rows.mark_rows,
        )
        return _OpenSheet(cells, merges, excluded_rows)

    selected_sheet = _select_sheet(
        _list_sheets(package), settings.sheet, lambda sheet: open_sheet(sheet, "include").cells
    )
    return open_sheet(selected_sheet, settings.hidden_rows)


def _select_sheet(
    sheets: list[_SheetInfo],
    title: str | None,
    read_sheet: Callable[[_SheetInfo], Iterator[SheetCells]],
) -> _SheetInfo:
    """Return the sheet named `title`, or else the only visible sheet that has content."""
    if title:
        candidates = [sheet for sheet in sheets if sheet.title.casefold() == title.casefold()]
    elif len(candidates := [sheet for sheet in sheets if sheet.is_visible]) > 1:
        filled_sheets = [sheet for sheet in candidates if _has_content(read_sheet(sheet))]
        candidates = filled_sheets or candidates[:1]
    if len(candidates) != 1:
        titles = ", ".join(sheet.title for sheet in candidates or sheets)
        raise AmbiguousFileError(
            f"The workbook has the sheets {titles}. Set `sheet` to one of them."
        )
    return candidates[0]


def _has_content(cell_batches: Iterator[SheetCells]) -> bool:
    try:
        return any(cell_batches)
    except BadFileError:  # reported only if this sheet is selected
        return True


def _list_sheets(package: WorkbookPackage) -> list[_SheetInfo]:
    sheets = []
    for sheet in package.workbook_xml.iterfind("{*}sheets/{*}sheet"):
        attributes = {name.rpartition("}")[2]: value for name, value in sheet.items()}
        if attributes.get("id") and (part := package.find_worksheet(attributes["id"])):
            is_visible = attributes.get("state", "visible") == "visible"
            sheets.append(_SheetInfo(attributes.get("name", ""), part, is_visible))
    return sheets


def _read_number_formats(package: WorkbookPackage) -> list[str]:
    """Return the number format code of each cell style."""
    if not (part := package.find_part("styles")):
        return [""]
    styles = xml_parsing.read_element_tree(package.archive, part)
    codes = number_formats.BUILT_IN_FORMATS.copy()
    for custom_format in styles.iterfind("{*}numFmts/{*}numFmt"):
        if (code := custom_format.get("formatCode")) is None:
            raise xml_parsing.build_corrupt_workbook_error()
        codes[xml_parsing.parse_index(custom_format.get("numFmtId", ""))] = code
    format_ids = (
        xml_parsing.parse_index(style.get("numFmtId", "0"))
        for style in styles.iterfind("{*}cellXfs/{*}xf")
    )
    return [codes.get(format_id, "") for format_id in format_ids] or [""]


def _read_shared_string_chunks(package: WorkbookPackage) -> Iterator[bytes]:
    part = package.find_part("sharedStrings")
    if not part or part not in package.archive.namelist():  # fails later if a cell needs one
        return iter([])
    xml_parsing.check_part_size(package.archive, part, MAX_SHARED_TEXT_BYTES, "shared strings")
    return xml_parsing.iter_xml_chunks(package.archive, part, b"sst", b"si")
