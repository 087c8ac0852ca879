"""Decides by content whether a zip member that is named like a side file holds data."""

import logging
import re
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from standpipe.errors import BadFileError, FileFormatError
from standpipe.tabular import archives, formats
from standpipe.tabular.settings import ReadSettings
from standpipe.tabular.side_files import find_skip_reason, is_temporary_file

log = logging.getLogger(__name__)

_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class SideMemberSelection:
    """The side members of a zip, divided into those that hold data and those that are skipped."""

    included_indices: set[int] = field(default_factory=set)
    """Indices into `iter_side_members` of the members that hold data."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """The name and skip reason of each other member."""


@dataclass(frozen=True)
class _MemberProbe:
    name: str
    header: list[str] = field(default_factory=list)
    sample: str = ""
    """The first text of a member that could not be parsed."""

    def has_header(self, header: list[str]) -> bool:
        if self.header:
            return sorted(map(str.casefold, self.header)) == sorted(map(str.casefold, header))
        # A member with the header and a parse error is data, so reading it must raise that error.
        words = _sort_words(" ".join(header))
        return bool(words) and words in map(_sort_words, self.sample.splitlines())


def select_side_members(
    path: Path, data_header: list[str] | None, settings: ReadSettings
) -> SideMemberSelection:
    """Include the side members that have `data_header`, and log each that is skipped.

    `data_header` is None if the file has no other member. Then every member with more than one
    column is included, because any text parses as a table of one column.
    """
    with path.open("rb") as file:
        members = archives.iter_side_members(file, _SAMPLE_BYTES, settings.max_unpacked_bytes)
        probes = [_probe_member(member, settings) for member in members]
    if data_header is None:
        headers = [probe.header for probe in probes if len(probe.header) > 1]
        if probes and not headers:
            raise FileFormatError(
                f"The zip holds only side files, such as {probes[0].name}, and none is a table of "
                "several columns. If a member holds data, give it a name that ends in .csv."
            )
    else:
        headers = [data_header]
    selection = SideMemberSelection()
    for index, probe in enumerate(probes):
        if any(map(probe.has_header, headers)):
            selection.included_indices.add(index)
            continue
        reason = find_skip_reason(probe.name) or ""
        if not is_temporary_file(probe.name):
            reason += ", and it does not have the header of the data"
        log.info("Skipped the zip member %s: %s.", probe.name, reason)
        selection.skipped.append((probe.name, reason))
    return selection


def _probe_member(member: archives.ArchiveMember, settings: ReadSettings) -> _MemberProbe:
    name = member.name or ""
    if is_temporary_file(name):
        return _MemberProbe(name)
    first_block = next(filter(None, member.blocks), b"")
    member = replace(member, blocks=chain([first_block], member.blocks))
    try:
        part = formats.split_member(member, settings, _SAMPLE_BYTES)
    except BadFileError:
        return _MemberProbe(name, sample=first_block.decode(settings.encoding, "replace"))
    return _MemberProbe(name, part.header if part else [])


def _sort_words(text: str) -> list[str]:
    return sorted(re.findall(r"\w+", text.casefold()))
