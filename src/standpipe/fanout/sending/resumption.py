"""Resume the checkpoint of an unfinished run, or wait for the requests that it left queued."""

import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from standpipe.errors import StandpipeError
from standpipe.fanout.sending.checkpoints import Checkpoint, CheckpointHeader
from standpipe.fanout.sending.routes import RouteSelector
from standpipe.fanout.sending.sender import MAX_QUEUED_REQUESTS, StillQueuedError, get_poll_timeouts
from standpipe.fanout.sending.untracked_requests import UntrackedRequests
from standpipe.fanout.spec import FanoutSpec
from standpipe.storage.base import Location

log = logging.getLogger(__name__)

# After this long, the data extension may no longer hold what an unfinished run sent.
_UPSERT_CHECKPOINT_TTL = timedelta(hours=12)


def resume_or_create_checkpoint(
    checkpoints: Iterable[Checkpoint],
    directory: Location,
    header: CheckpointHeader,
    routes: RouteSelector,
    untracked: UntrackedRequests,
    spec: FanoutSpec,
) -> Checkpoint:
    """Return the one of `checkpoints` that has the same rows, or create one in `directory`."""
    resumable = None
    for checkpoint in checkpoints:
        old_header = checkpoint.header
        if (
            old_header
            and old_header.is_repeatable
            and (sent_at := checkpoint.find_untracked_time())
        ):
            untracked.add_request(
                sent_at, (old_header.rows, old_header.version) == (header.rows, header.version)
            )
        if old_header and not spec.afresh and _is_resumable(old_header, header):
            resumable = checkpoint
            continue
        wait_for_requests(checkpoint, routes, spec)
        # New rows invalidate an upsert's checkpoint. An append's stays until its rows are logged.
        if not old_header or old_header.is_repeatable:
            checkpoint.delete()
    return resumable or Checkpoint.create(directory, header)


def delete_finished_checkpoints(checkpoints: Iterable[Checkpoint]) -> list[Checkpoint]:
    """Delete the finished, repeatable checkpoints, and return the others.

    They would report rows as delivered although those have changed since.
    """
    unfinished = []
    for checkpoint in checkpoints:
        if checkpoint.is_finished and checkpoint.header and checkpoint.header.is_repeatable:
            checkpoint.delete()
        else:
            unfinished.append(checkpoint)
    return unfinished


def _is_resumable(old: CheckpointHeader, new: CheckpointHeader) -> bool:
    has_same_requests = (old.content_key, old.version) == (new.content_key, new.version)
    return (
        has_same_requests
        and old.is_repeatable
        and new.started - old.started < _UPSERT_CHECKPOINT_TTL
    )


def wait_for_requests(
    checkpoint: Checkpoint, routes: RouteSelector, spec: FanoutSpec, delete_files: bool = True
) -> None:
    """Wait for the open requests of `checkpoint`, and optionally delete their staged files.

    Requests finish in any order, so older rows must be written before newer ones are sent.

    Raises:
        StillQueuedError: If a request is still queued after `wait_minutes`.
    """

    def wait_for_step(step: str) -> None:
        transport, request_id = (
            routes.transports[step.partition("-")[0]],
            checkpoint.get_earlier_request_id(step),
        )
        if request_id and transport.is_still_queued(
            request_id, get_poll_timeouts(spec, is_from_earlier_run=True)
        ):
            raise StillQueuedError
        if not delete_files:
            return
        try:
            transport.delete_staged_files(name := checkpoint.get_request_name(step))
        except StandpipeError as error:  # a broken File Location must not block the other routes
            log.warning("An earlier run may have left a file with %s in its name. %s", name, error)

    with ThreadPoolExecutor(MAX_QUEUED_REQUESTS, "standpipe-send") as pool:
        list(pool.map(wait_for_step, checkpoint.list_open_steps()))
