"""One-time imports from a File Location. The JSON keys come from third-party reports.

Invented: the HTTP statuses, every error response, the import statuses, which are those of SOAP, and
the name, paging and messages of the row errors.
"""

import codecs
import csv
import io
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from uuid import uuid4

from standpipe.sandbox import fault_injection, reads
from standpipe.sandbox.async_rows import Submission
from standpipe.sandbox.data_extension import SimulatedDataExtension
from standpipe.sandbox.faults import Faults, FaultState
from standpipe.sandbox.fields import INVALID_VALUE, NULL_NOT_ALLOWED, SERVER_TIME
from standpipe.sandbox.http_messages import HttpRequest, HttpResponse, JsonObject, raise_rest_error
from standpipe.sandbox.tenant import FileOpener, SimulatedUnit

_ERRORS_PAGE_SIZE = 50
_SUPPORTED_VALUES: dict[str, list[object]] = {
    "source.fileInfo.contentType": ["CSV"],
    "source.fileInfo.standardQuotedStrings": [True],
    "target.type": ["DataExtension"],
    "target.updateType": ["AddAndUpdate", "Overwrite"],
    "mapping.allowErrors": [True],
    "mapping.fieldMappingType": ["InferFromColumnHeadings"],
}


@dataclass
class _ImportJob:
    unit: SimulatedUnit
    extension: SimulatedDataExtension
    open_file: FileOpener
    file_name: str
    update_type: str
    queued_at: float
    status: str = "New"
    end_date: str | None = None
    total_count: int = 0
    written_count: int = 0
    errors: list[JsonObject] = field(default_factory=list)

    def load_csv(self, text: str, faults: Faults) -> None:
        header, *rows = csv.reader(io.StringIO(text, newline=""), strict=True)
        has_primary_key = any(
            extension_field.primary_key for extension_field in self.extension.fields
        )
        if self.update_type == "Overwrite":
            self.extension.clear()
        self.total_count, self.status = len(rows), faults.import_status
        processed_rows = rows[: max(0, len(rows) - faults.import_skipped_rows)]
        for row_id, row in enumerate(processed_rows, faults.import_first_row_id):
            if len(row) != len(header):
                self._add_row_error(row_id, "InvalidFieldCount", INVALID_VALUE, "")
            elif error := self.extension.write_row(
                dict(zip(header, row, strict=True)), upsert=has_primary_key
            ):
                first_error = error["errors"][0]
                is_missing = first_error["errorCode"] == NULL_NOT_ALLOWED
                error_type = "MissingRequiredFields" if is_missing else "InvalidValue"
                self._add_row_error(
                    row_id, error_type, first_error["errorCode"], first_error["name"]
                )
            else:
                self.written_count += 1

    def _add_row_error(self, row_id: int, error_type: str, code: int, details: str) -> None:
        self.errors.append(
            {
                "rowId": row_id,
                "validationErrorType": error_type,
                "validationErrorCodeId": code,
                "validationErrorDetails": details,
            }
        )


class ImportEndpoints:
    """The import endpoints. Imports run in FIFO order, each visible only to its own unit."""

    def __init__(self, clock: Callable[[], float], submissions: list[Submission]) -> None:
        self._clock, self._submissions = clock, submissions
        self._imports: dict[tuple[int, str], _ImportJob] = {}
        self._pending: deque[_ImportJob] = deque()

    def start_import(
        self, request: HttpRequest, unit: SimulatedUnit, fault_state: FaultState
    ) -> HttpResponse:
        """Validate and queue the import that `request` describes."""
        body = request.parse_json_object()
        for path, supported in _SUPPORTED_VALUES.items():
            if _get_member(body, path) not in supported:
                raise_rest_error(400, 10005, f"The sandbox takes only {supported} as {path}.")
        extension = reads.require_extension(
            unit.data_extensions.get(str(_get_member(body, "target.key")))
        )
        update_type = str(_get_member(body, "target.updateType"))
        if update_type != "Overwrite" and not any(
            extension_field.primary_key for extension_field in extension.fields
        ):
            raise_rest_error(400, 10005, "Without a primary key, only Overwrite is supported.")
        if not (open_file := unit.file_locations.get(str(_get_member(body, "transport.key")))):
            raise_rest_error(400, 10005, "transport.key names no File Location.")
        file_name = _get_member(body, "source.fileInfo.specifier")
        if not isinstance(file_name, str) or "/" in file_name:
            raise_rest_error(400, 10005, "source.fileInfo.specifier must be a file's name.")
        job = _ImportJob(unit, extension, open_file, file_name, update_type, self._clock())
        self._imports[unit.mid, import_id := str(uuid4())] = job
        self._pending.append(job)
        self.process_due_imports(fault_state)
        accepted = HttpResponse(
            {"id": import_id, "requestId": str(uuid4()), "resultMessages": []}, 202
        )
        return fault_injection.inject_post_write_fault(fault_state) or accepted

    def get_summary(self, unit: SimulatedUnit, import_id: str) -> HttpResponse:
        """Return the status and the row counts of `import_id`."""
        job = self._get_job(unit, import_id)
        is_running = bool(self._pending) and self._pending[0] is job
        summary = {
            "importId": import_id,
            "importStatus": "Processing" if is_running else job.status,
            "targetId": job.extension.id,
            "targetKey": job.extension.key,
            "targetUpdateType": job.update_type,
            "endDate": job.end_date,
            "totalRows": job.total_count,
            "successfulRows": job.written_count,
            "duplicateRows": 0,
            "restrictedRows": 0,
            "errors": len(job.errors),
        }
        return HttpResponse({"requestId": str(uuid4()), "summary": summary, "resultMessages": []})

    def get_row_errors(
        self, request: HttpRequest, unit: SimulatedUnit, import_id: str
    ) -> HttpResponse:
        """Return one page of the row errors of `import_id`."""
        errors = self._get_job(unit, import_id).errors
        page_errors = [
            errors[index]
            for index in request.parse_page(_ERRORS_PAGE_SIZE).get_indices(len(errors))
        ]
        return HttpResponse(
            {"id": import_id, "importValidationResult": page_errors, "resultMessages": []}
        )

    def process_due_imports(self, fault_state: FaultState) -> None:
        """Run the imports that are due, oldest first."""
        faults, pending = fault_state.faults, self._pending
        while pending and self._clock() >= pending[0].queued_at + faults.import_seconds:
            job = pending.popleft()
            job.status, job.end_date = "Error", f"{datetime.now(SERVER_TIME):%m/%d/%Y %I:%M:%S %p}"
            if job.extension.removed or fault_state.is_among_first(
                "import", faults.import_errors_first
            ):
                continue
            with suppress(OSError, ValueError, csv.Error), job.open_file(job.file_name) as file:
                content = file.read()
                # An account's settings determine the encoding, so only a file with a byte order
                # mark is read as UTF-8.
                has_bom = content.startswith(codecs.BOM_UTF8)
                job.load_csv(content.decode("utf-8-sig" if has_bom else "latin-1"), faults)
                submission = Submission(
                    job.unit.name, job.extension.key, job.total_count, len(content)
                )
                self._submissions.append(submission)

    def _get_job(self, unit: SimulatedUnit, import_id: str) -> _ImportJob:
        if not (job := self._imports.get((unit.mid, import_id))):
            raise_rest_error(404, 30003, "Import not found.")
        return job


def _get_member(body: object, path: str) -> object:
    for key in path.split("."):
        body = body.get(key) if isinstance(body, dict) else None
    return body
