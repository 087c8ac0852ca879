"""Resolves a workbook's parts to zip members, whose names depend on the writing program."""

import posixpath
import zipfile
from collections.abc import Iterator
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from standpipe.errors import FileFormatError
from standpipe.tabular.xlsx.xml_parsing import build_corrupt_workbook_error, read_element_tree


class WorkbookPackage:
    """The parts of an xlsx archive, located through its relationships."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self._members = {_normalize_part_name(name): name for name in archive.namelist()}
        workbook_part = self._find_by_type(
            self._read_relationships(""), "officeDocument", "xl/workbook.xml"
        )
        relationships = self._read_relationships(workbook_part) if workbook_part else {}
        has_sheet = any(part_type.endswith("sheet") for part_type, _ in relationships.values())
        if not (workbook_part and has_sheet):
            raise FileFormatError(
                "The file is a zip in an archive, or a document. Send CSV, JSON or xlsx."
            )
        self._workbook_relationships = relationships
        self.workbook_xml = read_element_tree(archive, workbook_part)

    def find_part(self, part_type: str) -> str | None:
        """Return the member name of a part that occurs at most once, such as `styles`, or None."""
        return self._find_by_type(self._workbook_relationships, part_type, f"xl/{part_type}.xml")

    def find_worksheet(self, relationship_id: str) -> str | None:
        """Return the member name of a sheet, or None if it is not a worksheet, such as a chart."""
        if relationship_id not in self._workbook_relationships:
            raise build_corrupt_workbook_error()
        part_type, target = self._workbook_relationships[relationship_id]
        return self._resolve_member(target) if part_type == "worksheet" else None

    def read_tables(self, worksheet: str) -> Iterator[Element]:
        """Yield the definition of each Excel table on the sheet in the part `worksheet`."""
        for part_type, target in self._read_relationships(worksheet).values():
            if part_type == "table":
                yield read_element_tree(self.archive, self._resolve_member(target))

    def _find_by_type(
        self, relationships: dict[str, tuple[str, str]], part_type: str, default_name: str
    ) -> str | None:
        """Return the related member of `part_type`, or else the member `default_name`.

        Some writers omit the relationship, and without its styles a date would be read as a number.
        """
        members = (
            self._resolve_member(target)
            for target_type, target in relationships.values()
            if target_type == part_type
        )
        return next(members, self._members.get(_normalize_part_name(default_name)))

    def _read_relationships(self, source_part: str) -> dict[str, tuple[str, str]]:
        """Return the type and target of each relationship of `source_part`, by id."""
        directory, name = posixpath.split(source_part and _normalize_part_name(source_part))
        part = self._members.get(_normalize_part_name(f"{directory}/_rels/{name}.rels"))
        if not part:
            return {}
        return {
            relationship.get("Id", ""): (
                relationship.get("Type", "").rpartition("/")[2],
                posixpath.join(directory, relationship.get("Target", "")),
            )
            for relationship in read_element_tree(self.archive, part)
        }

    def _resolve_member(self, target: str) -> str:
        """Return the member name for `target`. A missing member is an error only if it is read."""
        return self._members.get(_normalize_part_name(target), target)


def _normalize_part_name(name: str) -> str:
    """Return the lookup key for a part name, which is a case-insensitive URL path."""
    return posixpath.normpath(unquote(name).replace("\\", "/")).lstrip("/").lower()
