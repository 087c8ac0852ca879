import io
import re
import zipfile

import openpyxl
from openpyxl.worksheet.table import Table
from openpyxl.xml.constants import SHEET_MAIN_NS

from tests.tabular.helpers import build_raw_workbook, build_zip

WORKBOOK_PART, RELATIONSHIPS_PART, STYLES_PART = (
    "xl/workbook.xml",
    "xl/_rels/workbook.xml.rels",
    "xl/styles.xml",
)
SHEET_PART, STRINGS_PART = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"
HEADER_XML = "".join(f'<c t="inlineStr"><is><t>{name}</t></is></c>' for name in "abc")
PEOPLE = [["Id", "Name"], ["1", "Ada"], ["2", "Bo"], ["3", "Cy"], ["4", "Di"]]


def read_parts(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edit_part(content, part, pattern, replacement):
    parts = read_parts(content)
    text, match_count = re.subn(pattern, replacement, parts[part].decode())
    assert match_count
    return build_zip(parts | {part: text})


def build_workbook_from_xml(rows, strings="", save=str.encode):
    """Return a workbook with the header a, b, c, followed by the XML in `rows`."""
    parts = read_parts(build_raw_workbook(b"", is_shared=True))
    xmlns, rows = f'xmlns="{SHEET_MAIN_NS}"', f"<row>{HEADER_XML}</row>{rows}"
    sheet = f"<worksheet {xmlns}><sheetData>{rows}</sheetData><rowBreaks/></worksheet>"
    return build_zip(
        parts | {SHEET_PART: save(sheet), STRINGS_PART: save(f"<sst {xmlns}>{strings}</sst>")}
    )


def add_namespace_prefix(xml):
    return re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x=").encode()


def save_workbook(workbook):
    workbook.save(file := io.BytesIO())
    return file.getvalue()


def build_sheet(*rows, number_format=None):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    if number_format:
        for cell in workbook.active["A"]:
            cell.number_format = number_format
    return save_workbook(workbook)


def build_workbook(rows, hidden=(), tables=(), totals_row_count=1):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for row_number in hidden:
        workbook.active.row_dimensions[row_number].hidden = True
    for index, ref in enumerate(tables):
        table = Table(displayName=f"Table{index}", ref=ref, totalsRowCount=totals_row_count)
        workbook.active.add_table(table)
    return save_workbook(workbook)
