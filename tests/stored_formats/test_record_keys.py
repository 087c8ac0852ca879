"""The stored keys and defaults of each record, including those that no fixture happens to hold."""

import json

import pytest
from pydantic import TypeAdapter

from standpipe.export import transfers
from standpipe.export.hive import catalog
from standpipe.fanout.audience.append_log import AppendEntries, AppendEntry, PendingAppend
from standpipe.fanout.audience.snapshots import SnapshotManifest
from standpipe.fanout.default_state import DefaultStateRecord
from standpipe.fanout.inbox.file_order import NewestSentFile
from standpipe.fanout.inbox.quarantine import QuarantinedFile
from standpipe.fanout.last_sends import LastSendRecord, StoredOutcome
from standpipe.fanout.sending.checkpoints import CheckpointHeader
from standpipe.fanout.sending.untracked_requests import UntrackedRequest
from standpipe.fanout.unresolved_rows import UnresolvedRows
from standpipe.ingest.discovery.file_filter import _CheckedFiles
from standpipe.ingest.loading.pending import CrashCount, PendingDelivery
from standpipe.state.attempts import AttemptRecord
from standpipe.state.journal import JournalRecord
from standpipe.state.leases import _LeaseRecord
from standpipe.state.run_history.record import RunRecord
from standpipe.warehouse.schema import SchemaNode

# For each type, the keys that format 1, format 2 and so on added, as KEY or KEY=DEFAULT.
KEYS_BY_FORMAT = {
    catalog.Publication: [
        "files rows bytes stamp source_names is_first=true days=null exported_at superseded=[]"
    ],
    catalog.ExportedTable: [
        "source to file_format partition_key columns source_columns avro_name whole=null pruned=[]",
        "query_id=null warehouse=null",
    ],
    catalog._ExportManifest: ["table=null partitions={}", ""],
    transfers.ExtractCheckpoint: ["extract partition stamp rows files file_format"],
    SnapshotManifest: ["extension shape salt secret begun files=[] rows=0 is_outdated=false"],
    QuarantinedFile: [
        "unit key inbox path dropped kept_until kept_at condition why may_be_appended"
    ],
    CheckpointHeader: [
        "origins rows extension version is_repeatable targets=[] is_afresh=false inherited=[] "
        "started"
    ],
    AppendEntries: ["entries=[]"],
    PendingAppend: ["entry row_counts"],
    UntrackedRequest: ["content sent_at is_reported=false"],
    NewestSentFile: ["modified"],
    DefaultStateRecord: ["path"],
    _LeaseRecord: ["holder write"],
    AttemptRecord: ['spec="" crashes=0 failure=null'],
    CrashCount: ["spec crashes started_at"],
    _CheckedFiles: ["table files"],
    PendingDelivery: [
        'file file_version delivered_at archive spec="" crashes=0 failure=null held=null '
        "setback=null",
        "first_seen_at file_size=null file_hash=null compared_with=null settings={}",
    ],
    JournalRecord: ["spec first_run"],
    LastSendRecord: ["unit key inbox=null at outcome"],
    RunRecord: [
        "id kind group source targets since=null until=null settings machine_id process_id "
        'started_at updated_at state summary="" problems=[] unfinished_targets=[] '
        'accounts={} source_id="" continued_source_ids={}'
    ],
    UnresolvedRows: [
        'unit key patterns=[] kind row_count file at source="" source_row_count=0 '
        'account="" source_id="" continued_source_ids=[] member_field=null '
        "has_newer_rows=false"
    ],
}
NESTED_KEYS = {
    StoredOutcome: "name read=0 delivered=0 rejected=0 unknown=0 superseded=0 unchanged=0 "
    "departed=0 not_departed=0 problem=null unknown_rows=null quarantined=null note=null "
    "file=null api_calls=0 bytes=0 mode=null route=null why_all=null reasons={} cleared={} "
    "created=false rejects=null departures=null receipt=null",
    AppendEntry: "id sent_at source_id source_row_count field_names parent_ids=[] "
    "append_date=null is_resend=false afresh_content=null confirmed_samples=[] unknown_samples=[] "
    "field_samples={}",
    catalog.FileSet: "folder count superseded_at=null",
    SchemaNode: "name type fields=[] repeated=false digits=null avro_name=null fixed_bytes=null "
    "holds_nulls=false description=null",
}


def get_stored_keys(stored_type):
    schema = TypeAdapter(stored_type).json_schema(by_alias=True)
    properties = (schema.get("$defs", {}).get(stored_type.__name__) or schema)["properties"]
    return {
        f"{key}={json.dumps(value['default'])}" if "default" in value else key
        for key, value in properties.items()
    }


@pytest.mark.parametrize("record_type", KEYS_BY_FORMAT)
def test_record_keys_belong_to_a_format(record_type):
    formats = KEYS_BY_FORMAT[record_type]
    format_key = f"format={2 if record_type is PendingDelivery else 1}"  # it is always written as 2
    assert get_stored_keys(record_type) == {format_key, *" ".join(formats).split()}
    assert record_type.latest_format == len(formats)


@pytest.mark.parametrize("nested_type", NESTED_KEYS)
def test_nested_keys_are_those_of_format_1(nested_type):
    assert get_stored_keys(nested_type) == set(NESTED_KEYS[nested_type].split())
