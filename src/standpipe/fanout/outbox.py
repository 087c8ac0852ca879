"""The output files for a marketer: the rows that did not arrive, and a plain-language receipt."""

import re
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime

from standpipe.fanout.result import TargetOutcome
from standpipe.fanout.rows.row_errors import RowErrors, read_error_rows
from standpipe.fanout.rows.spooled_rows import SpooledRows
from standpipe.fanout.targets import FanoutTarget, sanitize_name
from standpipe.runtime.durations import format_timestamp
from standpipe.state.file_names import is_state_file_name
from standpipe.state.records import compute_fingerprint
from standpipe.storage.base import File, Location
from standpipe.storage.local import create_temporary_directory
from standpipe.tabular.rejects import RejectsFile


def is_output_file(file: File) -> bool:
    """Return whether `file` has a name that `OutputFileWriter` generates."""
    name = file.location.name
    return is_state_file_name(name) and bool(re.match(r"\d{8}T\d{6}Z-[\da-f]{6}-", name))


class OutputFileWriter:
    """Writes the output files of one send. They share a stem that starts with a timestamp."""

    def __init__(
        self, outbox: Location, target: FanoutTarget, source_name: str, file: File | None = None
    ) -> None:
        """With `file`, the stem depends only on that file's version and is equal in every run."""
        self._source_name, self._target = source_name, target
        timestamp = file.modified.astimezone(UTC) if file else datetime.now(UTC)
        suffix = compute_fingerprint(file.location, file.version) if file else uuid.uuid4().hex
        self.stem = f"{timestamp:%Y%m%dT%H%M%SZ}-{suffix[:6]}-{sanitize_name(source_name)}"
        self._directory = outbox / target.path

    def write_rows(
        self,
        kind: str,
        source: SpooledRows,
        row_errors: Sequence[RowErrors],
        include_malformed: bool,
    ) -> str | None:
        """Write the rows in `row_errors` to STEM.KIND.csv. Return its URL, or None without rows."""
        if not (any(row_errors) or (include_malformed and source.malformed_count)):
            return None
        location = self._directory / f"{self.stem}.{kind}.csv"
        # Sent again without `decimal_mark`, a comma file's 1,234 would be read as thousands.
        delimiter = ";" if source.has_decimal_comma else source.delimiter
        with create_temporary_directory() as directory:
            file = RejectsFile(directory / "rows.csv", delimiter)
            for rows in read_error_rows(source, row_errors, include_malformed):
                file.append_rows(rows)
            location.upload_file(file.path)
        return str(location)

    def write_receipt(self, body: list[str]) -> str:
        """Write a receipt with the lines of `body`, and return its URL."""
        target_line = f"Data extension: {self._target.key}, in business unit {self._target.unit}"
        return self._write_receipt([target_line], body)

    def write_misplaced_receipt(self, outcome: TargetOutcome) -> str:
        """Write the receipt of a file that has no target, unless an earlier run has."""
        if self._receipt_location.stat():
            return str(self._receipt_location)
        return self._write_receipt([], [f"{outcome.problem} It is still where you put it."])

    @property
    def _receipt_location(self) -> Location:
        return self._directory / f"{self.stem}.receipt.txt"

    def _write_receipt(self, header: list[str], body: list[str]) -> str:
        lines = [
            f"File: {self._source_name}",
            *header,
            f"Time: {format_timestamp(datetime.now(UTC))}",
            "",
            *body,
        ]
        self._receipt_location.write("".join(f"{line}\n" for line in lines).encode("utf-8-sig"))
        return str(self._receipt_location)
