"""Preview how a file is read, without loading it."""

from typing import Any

from pydantic import BaseModel

from standpipe.errors import StandpipeError
from standpipe.ingest.formats.data_warehouse.report import TypedReport
from standpipe.ingest.spec import ReportSettings
from standpipe.runtime.downloads import ensure_local_file
from standpipe.storage.base import Location
from standpipe.storage.local import create_temporary_directory


class PreviewColumn(BaseModel):
    """A column's name and type, and the header that it comes from."""

    name: str
    type: str
    header: str | None


class FilePreview(BaseModel):
    """A file's format, columns and first rows, all from its first few megabytes of rows."""

    delimiter: str | None = None
    header_line: int | None = None
    granularity: str | None = None
    columns: list[PreviewColumn] = []
    rows: list[dict[str, Any]] = []
    skipped_rows: dict[str, int] = {}
    """By reason, the rows that hold no data, such as a totals row."""
    problem: str | None = None
    """Why the first invalid row would be rejected, if there is one."""


def preview_file(location: Location, settings: ReportSettings, limit: int) -> FilePreview:
    """Return the format, the columns and up to `limit` rows of the file at `location`."""
    if not (file := location.stat()):
        raise StandpipeError(f"There is no file at {location}. Name one file.")
    with create_temporary_directory() as directory:
        report = TypedReport(ensure_local_file(file, directory), location.name, settings, table=[])
        batches = report.map_batches(lambda batch: batch)
        sample_rows: list[dict[str, Any]] = []
        error = None
        for batch in batches:
            sample_rows += batch.table[: limit - len(sample_rows)].to_pylist()
            error = error or batch.first_error
            if len(sample_rows) >= limit:
                break
    if not (part := report.reader.first_part):
        return FilePreview()
    return FilePreview(
        delimiter=part.delimiter,
        header_line=part.header_line,
        granularity=report.grain,
        columns=[
            PreviewColumn(name=column.name, type=column.type, header=column.description)
            for column in report.columns
        ],
        rows=sample_rows,
        skipped_rows=report.reader.skipped_rows,
        problem=f"A row cannot be loaded, on {error.location}: {error.reason}." if error else None,
    )
