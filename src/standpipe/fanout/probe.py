"""Tests, on a real tenant, the undocumented Marketing Cloud behaviour that a fan-out relies on."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Literal, override

import pyarrow as pa

from standpipe.clients.sfmc import async_rows, data_extensions, row_reads
from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.data_extensions import ROW_COUNT_CAP, ExtensionField
from standpipe.clients.sfmc.polling import PollTimeouts
from standpipe.clients.sfmc.request_results import RequestResult, RequestState
from standpipe.clients.sfmc.session import StreamingBody
from standpipe.errors import ConfigError, StandpipeError
from standpipe.fanout.rows.validation import validate_column
from standpipe.fanout.sending.json_batches import encode_json_rows
from standpipe.fanout.spec import FanoutSpec, SendSettings
from standpipe.fanout.units import UnitRegistry
from standpipe.runtime.connections import Connections
from standpipe.runtime.executor import Executor
from standpipe.runtime.results import Outcome, Result
from standpipe.tabular.batch import MISSING_VALUE

_FIELDS = (
    ExtensionField("Id", length=20, is_key=True, is_required=True),
    ExtensionField("Words", length=10),
    ExtensionField("Amount", "Number"),
    ExtensionField("Moment", "Date"),
)
_SAMPLE_VALUES = ("word", "7", "2026-01-15")
_POLL_TIMEOUTS = PollTimeouts(queued_seconds=900, missing_seconds=120)
# Both are past the first page of results, even at the requested page size.
_PAGING_ROW_COUNT, _BAD_ROW_INDEX = 2_600, 2_550

_ProbeRow = tuple[str | None, ...]


class AssumptionOutcome(Outcome):
    """Whether one assumption about Marketing Cloud held."""

    verdict: Literal["held", "broken", "untried"] = "untried"


class ProbeResult(Result):
    """The outcomes of all assumptions that a probe tests."""

    summary_fields: ClassVar = ("name", "verdict")

    target: str
    assumptions: list[AssumptionOutcome]

    @property
    @override
    def outcomes(self) -> Sequence[AssumptionOutcome]:
        return self.assumptions

    @override
    def format_headline(self) -> str:
        if self.dry_run:
            return f"Would create {self.target}, write test rows to it, and delete it."
        held_count = sum(assumption.verdict == "held" for assumption in self.assumptions)
        return f"{held_count} of {len(self.assumptions)} assumptions held in {self.target}."


@dataclass(frozen=True)
class _ProbeExtension:
    """The temporary data extension that the probe writes to."""

    api: ApiClient
    key: str

    def send_rows(self, *rows: _ProbeRow) -> RequestResult:
        """Upsert `rows` as a fan-out would, except that invalid rows are sent too."""
        columns = {
            field.name: validate_column(pa.array(cells, pa.string()), field, SendSettings(), ",")
            for field, cells in zip(_FIELDS, zip(*rows, strict=True), strict=True)
        }
        items = [json.loads(item) for item in encode_json_rows(columns, terminator="").to_pylist()]
        body = json.dumps({"items": items}).encode()
        request_id = async_rows.submit_rows(
            self.api, self.key, StreamingBody(len(body), lambda: [body]), True
        )
        request_result = async_rows.wait_for_result(self.api, request_id, len(rows), _POLL_TIMEOUTS)
        if request_result.state in {RequestState.QUEUED, RequestState.MISSING}:
            raise StandpipeError("Marketing Cloud did not finish the request in time.")
        return request_result

    def read_rows(self, key: str) -> list[dict[str, str]]:
        """Return the rows on the first page whose lowercased Id is `key`."""
        rows = data_extensions.read_first_rows(self.api, self.key)
        return [row for row in rows if row["id"].lower() == key]


def _check_empty_value_clears_field(probe_extension: _ProbeExtension) -> str | None:
    probe_extension.send_rows(("empty", *_SAMPLE_VALUES))
    probe_extension.send_rows(("empty", None, None, None))
    rows = probe_extension.read_rows("empty")
    uncleared_types = [
        field.type for field in _FIELDS[1:] if any(row[field.name.lower()] for row in rows)
    ]
    if rows and not uncleared_types:
        return None
    return (
        f"An empty value did not clear {', '.join(uncleared_types) or 'anything'}. "
        "Set `empty` to keep."
    )


def _check_omitted_field_is_kept(probe_extension: _ProbeExtension) -> str | None:
    probe_extension.send_rows(("kept", *_SAMPLE_VALUES))
    probe_extension.send_rows(("kept", "new", MISSING_VALUE, MISSING_VALUE))
    if [(row["words"], row["amount"]) for row in probe_extension.read_rows("kept")] == [
        ("new", "7")
    ]:
        return None
    return "A field that was not sent did not stay. Send every column, with `empty` as clear."


def _check_date_time_zone(probe_extension: _ProbeExtension) -> str | None:
    # In July, so that daylight saving would show.
    probe_extension.send_rows(("date", *_SAMPLE_VALUES[:2], "2026-07-15T12:00:00+02:00"))
    stored = "".join(row["moment"] for row in probe_extension.read_rows("date"))
    expected = datetime(2026, 7, 15, 4)
    if stored in {"7/15/2026 4:00:00 AM", expected.isoformat()}:
        return None
    return f"10:00 UTC was stored as {stored or 'nothing'}, not as {expected}. Send dates as text."


def _check_keys_ignore_case(probe_extension: _ProbeExtension) -> str | None:
    probe_extension.send_rows(("case", *_SAMPLE_VALUES))
    probe_extension.send_rows(("CASE", *_SAMPLE_VALUES))
    if (row_count := len(probe_extension.read_rows("case"))) == 1:
        return None
    return (
        f"Two keys that differ in case made {row_count} rows, but a fan-out sends only the last of "
        "such rows. Make the keys differ otherwise."
    )


def _check_paged_results(probe_extension: _ProbeExtension) -> str | None:
    rows = [
        (
            f"row{index}",
            "too long for it" if index == _BAD_ROW_INDEX else "word",
            *_SAMPLE_VALUES[1:],
        )
        for index in range(_PAGING_ROW_COUNT)
    ]
    request_result = probe_extension.send_rows(*rows)
    if request_result.state is RequestState.DONE and list(request_result.rejected) == [
        _BAD_ROW_INDEX
    ]:
        return None
    if request_result.state is RequestState.DONE:
        return (
            f"Row {_BAD_ROW_INDEX} was bad, but the results name "
            f"{list(request_result.rejected)[:5] or 'none'}."
        )
    return "The results do not list each row, so finding a rejected one costs many more calls."


def _check_row_count(probe_extension: _ProbeExtension) -> str | None:
    probe_extension.send_rows(
        *((f"count{index}", *_SAMPLE_VALUES) for index in range(ROW_COUNT_CAP + 1))
    )
    extension = data_extensions.find_extension(probe_extension.api, probe_extension.key)
    rest_count = extension and extension.reported_row_count
    soap_count = data_extensions.count_rows_by_soap(
        probe_extension.api, probe_extension.key, _FIELDS
    )
    if soap_count > ROW_COUNT_CAP and rest_count == soap_count:
        return None
    if soap_count > ROW_COUNT_CAP and rest_count == ROW_COUNT_CAP:
        return (
            f"REST counts {rest_count} of {soap_count:,} rows. A run that needs the count takes "
            "it from SOAP, at one more call for each 2,500 rows."
        )
    return (
        f"Of more than {ROW_COUNT_CAP} rows, REST counts {rest_count} and SOAP {soap_count}. Do "
        "not rely on `max_shrink` for an overwrite."
    )


def _check_member_filter(probe_extension: _ProbeExtension) -> str | None:
    probe_extension.send_rows(
        ("member", "true", *_SAMPLE_VALUES[1:]), ("departed", "false", *_SAMPLE_VALUES[1:])
    )
    batches = row_reads.read_true_rows(probe_extension.api, probe_extension.key, ["Id"], "Words")
    if [key for (keys,) in batches for key in keys] != ["member"]:
        return "SOAP did not return the one row whose field is true. Do not use `mode: mirror`."
    if row_reads.count_true_rows(probe_extension.api, probe_extension.key, "Words").row_count == 1:
        return None
    return "REST ignored a filter, so each mirror reads its members, at a call for 2,500 of them."


_CHECKS_BY_ASSUMPTION: dict[str, Callable[[_ProbeExtension], str | None]] = {
    "An empty value clears its field": _check_empty_value_clears_field,
    "A field that is not sent stays": _check_omitted_field_is_kept,
    "A time is stored as sent, at UTC-6": _check_date_time_zone,
    "Keys that differ in case are one row": _check_keys_ignore_case,
    "A filter finds a mirror's members": _check_member_filter,
    # These come last, because they fill the page that the others read.
    "Paged results name a rejected row": _check_paged_results,
    "A row count goes beyond 200": _check_row_count,
}


def probe(spec: FanoutSpec, connections: Connections) -> ProbeResult:
    """Create a temporary data extension, test each assumption on it, and delete it.

    Raises:
        ConfigError: If `spec.to` matches several targets, or the data extension exists.
    """
    with UnitRegistry(spec, connections, Executor()) as units:
        target, *other_targets = units.resolve_targets(spec.to)
        if other_targets:
            raise ConfigError("A probe takes one business unit, not a pattern.")
        units.authenticate([target])
        api = units.create_api(target.unit)
        if data_extensions.find_extension(api, target.key):
            raise ConfigError(f"{target} exists. Use an unused external key: the probe deletes it.")
        assumptions = [AssumptionOutcome(name=name) for name in _CHECKS_BY_ASSUMPTION]
        if not spec.dry_run:
            created_id = data_extensions.create_extension_exclusively(
                api, target.key, _FIELDS, spec.folder_id
            )
            try:
                _require_key_resolves(api, target.key, created_id)
                for assumption in assumptions:
                    _test_assumption(assumption, _ProbeExtension(api, target.key))
            finally:
                data_extensions.delete_extension(api, target.key, created_id)
    return ProbeResult(target=str(target), assumptions=assumptions, dry_run=spec.dry_run)


def _require_key_resolves(api: ApiClient, key: str, created_id: str) -> None:
    """Raise unless `key` names the created data extension, because rows are sent by key."""
    extension = data_extensions.find_extension(api, key)
    if not extension or extension.id.lower() != created_id.lower():
        raise StandpipeError(
            f"The key {key} does not resolve to the data extension that the probe created, so no "
            "row was written. Run again with another key."
        )


def _test_assumption(assumption: AssumptionOutcome, probe_extension: _ProbeExtension) -> None:
    try:
        assumption.problem = _CHECKS_BY_ASSUMPTION[assumption.name](probe_extension)
        assumption.verdict = "broken" if assumption.problem else "held"
    except StandpipeError as error:
        assumption.problem = str(error)
