"""The unfinished appends of version 0.1, whose checkpoints name requests but no rows.

Only the same source with the same settings can tell which rows those requests carried.
"""

from collections.abc import Callable, Iterable

from standpipe.errors import UnsafeSourceError
from standpipe.fanout.audience.appends import AppendOperation
from standpipe.fanout.sending.checkpoints import Checkpoint, CheckpointHeader
from standpipe.fanout.sending.sender import RequestSender
from standpipe.fanout.spec import FanoutSpec


def recover_legacy_appends(
    checkpoints: Iterable[Checkpoint],
    append: AppendOperation,
    plan_all_rows: Callable[[], tuple[RequestSender, CheckpointHeader]],
    spec: FanoutSpec,
) -> None:
    """Move each checkpoint of this source into the append log. Those of other sources stay.

    Raises:
        UnsafeSourceError: If one has sent rows of this source, and the rows or settings differ now.
    """
    for checkpoint in checkpoints:
        if not (stored_header := checkpoint.header) or stored_header.is_repeatable:
            continue
        sender, current_header = plan_all_rows()
        if (stored_header.rows, stored_header.version) == (
            current_header.rows,
            current_header.version,
        ):
            append.recover_legacy_checkpoint(checkpoint, sender)
            continue
        if stored_header.rows != current_header.rows and not stored_header.has_common_origin(
            current_header
        ):
            continue
        is_next_file = (
            spec.inbox and checkpoint.is_finished and stored_header.rows != current_header.rows
        )
        is_refused = checkpoint.has_started and not (is_next_file or spec.afresh)
        # An inbox refuses only once, because the next file with this name is a new one.
        if not spec.dry_run and (spec.inbox or not is_refused):
            checkpoint.delete()
        if is_refused:
            advice = (
                "Look in Marketing Cloud, and send only the rows that are missing."
                if spec.inbox
                else "Finish that run as it was, or set `afresh` with only this target in `to`."
            )
            raise UnsafeSourceError(
                "An unfinished run of an earlier Standpipe has appended rows of this source, and "
                "the rows, their order or the settings have changed since, so some rows would "
                f"arrive twice. {advice}"
            )
