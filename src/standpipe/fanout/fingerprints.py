"""The fingerprints in a fan-out's stored state, and the exact text that each one hashes.

That text is a stored format. Its names and their order are fixed here, and do not follow the
classes. If it changed, an unfinished append would be refused and every snapshot discarded.
"""

from collections.abc import Iterable, Sequence

from standpipe.clients.sfmc.data_extensions import ExtensionField
from standpipe.fanout.rows.mapping import FieldMapping
from standpipe.fanout.spec import FanoutSpec, SendSettings
from standpipe.state.records import compute_fingerprint, format_settings

_SETTING_ORDER = """
    source query table inbox max_age fresh config to split_by mode member_field max_shrink
    allow_empty changes_only full full_every route import_above_rows create primary_key
    folder_id max_rejected afresh outbox batch_bytes batch_rows uploads wait_minutes
    max_bytes_billed unit_blocks server_block encoding delimiter header_line date_format
    decimal_mark sheet max_unpacked_gb rename ignore_columns empty retain_days warehouse state
    dry_run gcp_block aws_block
"""
_SNAPSHOT_SETTINGS = "mode empty date_format decimal_mark"
_APPEND_SETTINGS = """
    split_by mode batch_bytes batch_rows encoding delimiter header_line date_format decimal_mark
    sheet max_unpacked_gb rename ignore_columns empty
"""
# A run with other targets is not a rerun, except for an append, which must never send twice.
_IDEMPOTENT_SETTINGS = f"{_APPEND_SETTINGS} to member_field"


def fingerprint_requests(
    spec: FanoutSpec,
    fields: Sequence[ExtensionField],
    links: Iterable[FieldMapping],
    row_sets: Iterable[tuple[str, str]],
) -> str:
    """Return a checkpoint's `version`: all that determines its requests, besides the source.

    `row_sets` has the digest and the route of the selected rows, then of a mirror's departures.
    """
    names = _IDEMPOTENT_SETTINGS if spec.is_idempotent else _APPEND_SETTINGS
    field_list = ", ".join(map(_format_field, fields))
    return compute_fingerprint(
        format_settings(spec, _sort_settings(names), if_changed=SendSettings.model_fields),
        f"({field_list},)" if len(fields) == 1 else f"({field_list})",
        _format_list(f"({link.column_index}, {link.field.name!r})" for link in links),
        *(part for row_set in row_sets for part in row_set),
    )


def fingerprint_snapshot_shape(
    spec: FanoutSpec, delimiter: str, links: Iterable[FieldMapping], date_orders: Iterable[str] = ()
) -> str:
    """Return a snapshot's `shape`: all that turns cells, which are hashed as read, into values.

    `date_orders` has an item for each field whose ambiguous dates are resolved by other rows.
    """
    return compute_fingerprint(
        format_settings(spec, _sort_settings(_SNAPSHOT_SETTINGS), if_changed=["locale"]),
        delimiter,
        _format_list(
            f"({_format_field(link.field)}, {link.column_index is None})" for link in links
        ),
        *date_orders,
    )


def fingerprint_inbox_attempt(spec: FanoutSpec, file_version: str) -> str:
    """Return a pending record's `spec`. A change to the file or a setting resets its crashes."""
    names = FanoutSpec.model_fields.keys() - {"only"}
    return compute_fingerprint(file_version, format_settings(spec, _SETTING_ORDER.split(), names))


def _sort_settings(names: str) -> list[str]:
    return sorted(names.split(), key=_SETTING_ORDER.split().index)


def _format_field(field: ExtensionField) -> str:
    return (
        f"Field(name={field.name!r}, type={field.type!r}, length={field.length!r}, "
        f"scale={field.scale!r}, is_key={field.is_key}, is_required={field.is_required}, "
        f"has_default={field.has_default})"
    )


def _format_list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"
