import csv
import io
import zipfile
from dataclasses import dataclass

import openpyxl
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from standpipe.tabular.reader import CHUNK_BYTES, TableReader
from standpipe.tabular.settings import ReadSettings


@dataclass
class ReadResult:
    header: list
    rows: list
    lines: list
    malformed_lines: list
    digest: str
    skipped_rows: dict


def read_file(path, chunk_bytes=CHUNK_BYTES, expected_names=(), **settings):
    reader = TableReader(
        path, ReadSettings(**settings).with_expected_names(expected_names), chunk_bytes
    )
    result = ReadResult(reader.header, [], [], [], "", {})
    for batch in reader.map_batches(lambda batch: batch):
        result.rows += map(
            list, zip(*(column.to_pylist() for column in batch.table.columns), strict=True)
        )
        result.lines += batch.find_lines().tolist()
        result.malformed_lines += [
            int(line) for rejected in batch.malformed_rows for line in rejected.line_numbers
        ]
    result.digest, result.skipped_rows = reader.digest, dict(reader.skipped_rows)
    return result


def build_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def build_zip(members, method=zipfile.ZIP_DEFLATED, zip64=False):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(content.encode() if isinstance(content, str) else content)
    return buffer.getvalue()


def build_raw_workbook(text, is_shared, cell_count=1):
    """Return a workbook with a header and one row, whose XML openpyxl would not write."""
    openpyxl.Workbook().save(buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as workbook:
        parts = {name: workbook.read(name) for name in workbook.namelist()}
    inline_cell = b'<c t="inlineStr"><is><t>%b</t></is></c>'
    cell = b'<c t="s"><v>0</v></c>' if is_shared else inline_cell % text
    rows = b"<row>%b</row><row>%b</row>" % (inline_cell % b"name", cell * cell_count)
    xmlns = b'xmlns="%b"' % SHEET_MAIN_NS.encode()
    sheet = b"<worksheet %b><sheetData>%b</sheetData></worksheet>"
    parts["xl/worksheets/sheet1.xml"] = sheet % (xmlns, rows)
    if is_shared:
        parts["xl/sharedStrings.xml"] = b"<sst %b><si><t>%b</t></si></sst>" % (xmlns, text)
        entry = (
            f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
        )
        content_types_part = "[Content_Types].xml"
        parts[content_types_part] = parts[content_types_part].replace(b"</Types>", entry.encode())
    return build_zip(parts)
