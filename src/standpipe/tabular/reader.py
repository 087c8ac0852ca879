"""Streams the rows of a file from start to end in constant memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import IO

import xxhash

from standpipe.errors import AmbiguousFileError, SchemaMismatchError
from standpipe.tabular import archives, formats
from standpipe.tabular.batch import TablePart, TextBatch
from standpipe.tabular.member_checks import MemberChecks
from standpipe.tabular.name_matching import AmbiguousNamesError, NameMatcher, fold_case
from standpipe.tabular.parallel import map_in_order
from standpipe.tabular.settings import ReadSettings
from standpipe.tabular.side_members import SideMemberSelection, select_side_members

CHUNK_BYTES = 3 << 20


class TableReader:
    """Reads one file as a table.

    The members of a zip are parts of one table, so they must have the same columns.
    """

    def __init__(self, path: Path, settings: ReadSettings, chunk_bytes: int = CHUNK_BYTES) -> None:
        self.first_part: TablePart | None = None
        """The first member that has a header, or None if there is none."""
        self.size, self.position = path.stat().st_size, 0
        """The file size and the read position, in bytes."""
        self.member_digests: list[bytes] = []
        """The digest of each member that has been read, in order."""
        self.skipped_rows: Counter[str] = Counter()
        """The count, by reason, of non-data rows in the batches yielded so far."""
        self._format_1_member_count = 0
        self._side_members: SideMemberSelection | None = None
        self._chunks = self._read_chunks(path, settings, chunk_bytes)
        self.first_batch = self._find_first_batch()
        """A lookahead at the first rows, which `map_batches` still yields."""

    @property
    def header(self) -> list[str]:
        """The column names, or an empty list if the file has no header."""
        return self.first_part.header if self.first_part else []

    @property
    def digest(self) -> str:
        """The hash of the decompressed content. Valid once the entire file has been read."""
        return _combine_digests(self.member_digests)

    @property
    def format_1_digest(self) -> str:
        """The digest in format 1 records, which omits all members named like side files."""
        return _combine_digests(self.member_digests[: self._format_1_member_count])

    @property
    def skipped_members(self) -> list[tuple[str, str]]:
        """The name and skip reason of each zip member that is not read as data."""
        return self._side_members.skipped if self._side_members else []

    def map_batches[T](self, function: Callable[[TextBatch], T]) -> Iterator[T]:
        """Parse batches and apply `function` to them in parallel, yielding results in order."""

        def process_chunk(parse: Callable[[], TextBatch]) -> tuple[T, dict[str, int]]:
            batch = parse()
            return function(batch), batch.skipped_rows

        def count_skipped_rows(result: T, skipped_rows: dict[str, int]) -> T:
            self.skipped_rows += Counter(skipped_rows)
            return result

        return starmap(count_skipped_rows, map_in_order(process_chunk, self._iter_all_chunks()))

    def _find_first_batch(self) -> TextBatch | None:
        for parse in self._chunks:
            batch = parse()
            if batch.table or batch.malformed_rows:
                return batch
            self.skipped_rows += Counter(batch.skipped_rows)
        return None

    def _iter_all_chunks(self) -> Iterator[Callable[[], TextBatch]]:
        if self.first_batch:
            pending, self.first_batch = [self.first_batch], None
            yield pending.pop
        yield from self._chunks

    def _read_chunks(
        self, path: Path, settings: ReadSettings, chunk_bytes: int
    ) -> Iterator[Callable[[], TextBatch]]:
        def select_once(data_header: list[str] | None) -> SideMemberSelection:
            if not self._side_members:
                self._side_members = select_side_members(path, data_header, settings)
            return self._side_members

        max_bytes, has_data_member = settings.max_unpacked_bytes, False
        with path.open("rb") as file:
            data_members = archives.iter_data_members(file, chunk_bytes, max_bytes)
            for index, member in enumerate(data_members):
                has_data_member = True
                checks = MemberChecks(
                    path, archives.iter_data_members, index, settings, chunk_bytes
                )
                chunks = self._split_member(member, file, checks)
                if self.first_part:  # before any row, since a preview does not read to the end
                    select_once(self.header)
                yield from chunks
            self._format_1_member_count = len(self.member_digests)
            data_header = self.header if has_data_member else None
            if included_indices := select_once(data_header).included_indices:
                side_members = archives.iter_side_members(file, chunk_bytes, max_bytes)
                for index, member in enumerate(side_members):
                    if index in included_indices:
                        checks = MemberChecks(
                            path, archives.iter_side_members, index, settings, chunk_bytes
                        )
                        yield from self._split_member(member, file, checks)

    def _split_member(
        self, member: archives.ArchiveMember, file: IO[bytes], checks: MemberChecks
    ) -> Iterator[Callable[[], TextBatch]]:
        """Read a member's header, and return its chunks in the first member's column order."""
        hashed_member = replace(member, blocks=self._hash_blocks(member, file))
        if not (part := formats.split_member(hashed_member, checks.settings, checks.chunk_bytes)):
            return iter(())
        self.first_part = self.first_part or part
        chunks = part.chunks
        if part.delimiter:
            chunks = (partial(checks.check_batch, parse) for parse in part.chunks)
        if part.header == self.header:
            return chunks
        column_indices = _match_columns(self.header, part.header, member.name)
        return (partial(self._parse_and_reorder, parse, column_indices) for parse in chunks)

    def _parse_and_reorder(
        self, parse: Callable[[], TextBatch], column_indices: list[int]
    ) -> TextBatch:
        batch = parse()
        malformed_rows = [
            replace(rejected, rows=rejected.rows.select(column_indices).rename_columns(self.header))
            for rejected in batch.malformed_rows
        ]
        table = batch.table.select(column_indices).rename_columns(self.header)
        return replace(batch, table=table, malformed_rows=malformed_rows)

    def _hash_blocks(self, member: archives.ArchiveMember, file: IO[bytes]) -> Iterator[bytes]:
        """Yield the member's blocks, updating `position` and finally `member_digests`."""
        digest = xxhash.xxh3_128()
        for block in member.blocks:
            digest.update(block)
            self.position = file.tell()
            yield block
        self.member_digests.append(digest.digest())


def _combine_digests(member_digests: list[bytes]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(sorted(member_digests)))


def _match_columns(expected: list[str], actual: list[str], member: str | None) -> list[int]:
    """Return the index in `actual` of each expected column: exact matches, then ignoring case."""
    matcher = NameMatcher(expected, actual)
    try:
        matcher.match_keys(expected, actual)
        matcher.match_keys(fold_case(expected), fold_case(actual))
    except AmbiguousNamesError as error:
        raise AmbiguousFileError(
            f"Cannot match {error.right} in the zip's member {member} to {error.left} in the "
            "first member: the names differ only in case. Use identical names in every member."
        ) from None
    if not len(matcher.matches) == len(expected) == len(actual):
        raise SchemaMismatchError(
            f"The zip's member {member} has other columns than the first member. Put only the "
            "parts of one table in a zip."
        )
    return [matcher.matches[index] for index in range(len(expected))]
