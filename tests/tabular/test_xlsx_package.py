from datetime import date

import pytest
from openpyxl.xml.constants import PKG_REL_NS, REL_NS, SHEET_MAIN_NS

from standpipe.errors import BadFileError
from standpipe.tabular.settings import MAX_WORKBOOK_PART_BYTES
from tests.tabular.helpers import build_zip
from tests.tabular.workbooks import (
    RELATIONSHIPS_PART,
    SHEET_PART,
    STRINGS_PART,
    STYLES_PART,
    WORKBOOK_PART,
    build_sheet,
    edit_part,
    read_parts,
)

DATE_WORKBOOK = build_sheet(["day", "name"], [date(2026, 4, 3), 0])
PARTS = read_parts(edit_part(DATE_WORKBOOK, SHEET_PART, 'r="B2" t="n"', 'r="B2" t="s"')) | {
    STRINGS_PART: f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>Ada</t></si></sst>'
}
ROWS = [["2026-04-03", "Ada"]]


def build_relationships(**targets):
    elements = (
        f'<Relationship Id="rId{number}" Type="{REL_NS}/{part_type}" Target="{target}"/>'
        for number, (part_type, target) in enumerate(targets.items(), 1)
    )
    return f'<Relationships xmlns="{PKG_REL_NS}">{"".join(elements)}</Relationships>'


def test_parts_are_resolved_through_relationships(read_content):
    parts = {
        "[Content_Types].xml": "<Types/>",
        "_rels/.rels": build_relationships(officeDocument="book/main.xml"),
        "book/main.xml": PARTS[WORKBOOK_PART],
        "book/_rels/main.xml.rels": build_relationships(
            worksheet="/One.xml", styles="../my%20looks.xml", sharedStrings="texts/all.xml"
        ),
        "one.xml": PARTS[SHEET_PART],
        "my looks.xml": PARTS[STYLES_PART],
        "book/Texts/All.xml": PARTS[STRINGS_PART],
        STYLES_PART: "<styleSheet/>",
    }
    assert read_content(build_zip(parts)).rows == ROWS


def test_part_without_relationship_is_found_by_default_name(read_content):
    relationships = {
        "_rels/.rels": build_relationships(),
        RELATIONSHIPS_PART: build_relationships(worksheet=f"/{SHEET_PART}"),
    }
    assert read_content(build_zip(PARTS | relationships)).rows == ROWS


def test_missing_shared_strings_part_is_allowed_if_unused(read_content):
    parts = read_parts(DATE_WORKBOOK) | {
        RELATIONSHIPS_PART: build_relationships(
            worksheet=f"/{SHEET_PART}", sharedStrings="none.xml"
        )
    }
    assert read_content(build_zip(parts)).rows == [["2026-04-03", "0"]]


def test_missing_styles_part_is_rejected(read_content):
    with pytest.raises(BadFileError, match="corrupt"):
        read_content(build_zip({name: part for name, part in PARTS.items() if name != STYLES_PART}))


def test_other_office_document_is_rejected(read_content):
    parts = {
        "_rels/.rels": build_relationships(officeDocument="word/document.xml"),
        "word/document.xml": "<a/>",
    }
    with pytest.raises(BadFileError, match="or a document"):
        read_content(build_zip(parts | {"[Content_Types].xml": "<Types/>"}))


@pytest.mark.parametrize("part", [STYLES_PART, WORKBOOK_PART, RELATIONSHIPS_PART, "_rels/.rels"])
def test_workbook_part_size_limit_is_exact(read_content, part):
    padded_part = PARTS[part].ljust(MAX_WORKBOOK_PART_BYTES)
    assert read_content(build_zip(PARTS | {part: padded_part})).rows == ROWS
    with pytest.raises(BadFileError, match=rf"{part}\) unpack to more than 10 MB.*as CSV"):
        read_content(build_zip(PARTS | {part: padded_part + b" "}))
