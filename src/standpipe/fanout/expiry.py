"""Deletion of a target's expired output files and quarantined files."""

from collections.abc import Iterable

from standpipe.fanout import last_sends
from standpipe.fanout.inbox.quarantine import RECORD_SUFFIX, QuarantinedFile
from standpipe.fanout.outbox import is_output_file
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.targets import FanoutTarget
from standpipe.runtime.executor import log_and_suppress_errors
from standpipe.state.layout import StateDirectory
from standpipe.storage.base import File, Location


def delete_expired_files(
    spec: FanoutSpec, state: Location, outbox: Location, targets: Iterable[FanoutTarget]
) -> list[str]:
    """Delete the targets' expired files, and return those that left quarantine unsent.

    Only the run of an inbox deletes from quarantine, and its result lists each such file.
    """
    if spec.dry_run:
        return []
    deleted: list[File] = []
    for target in targets:
        with log_and_suppress_errors("delete old files"):
            # The outbox may also hold files that Standpipe did not write.
            spec.delete_expired("rejects", outbox / target.path, is_output_file)
            if spec.inbox:
                directory = state / StateDirectory.QUARANTINE / target.state_key
                deleted += spec.delete_expired("quarantine", directory, _is_expired_by_record)
    return [
        str(file.location) for file in deleted if not file.location.name.endswith(RECORD_SUFFIX)
    ]


def _is_expired_by_record(file: File) -> bool:
    """Return whether the record of a quarantined file, or that record itself, allows deletion.

    Another pipeline, with another `retain_days`, may have quarantined the file. One without a
    record was left by a run that was killed before it removed the original from the inbox.
    """
    if not is_output_file(file):
        return False
    record_key = file.location.key.removesuffix(RECORD_SUFFIX) + RECORD_SUFFIX
    with log_and_suppress_errors(f"read the record of {file.location}"):
        record = QuarantinedFile.find(Location(file.location.storage, record_key))
        return record is None or record.is_expired
    return False


def find_past_targets(state: Location, inbox: Location) -> set[FanoutTarget]:
    """Return the targets that `inbox` has sent to before.

    They may receive no more files, but their old files must still expire.
    """
    with log_and_suppress_errors("find the inbox's earlier targets"):
        return {
            record.target
            for record in last_sends.load_last_sends(state)
            if record.inbox == str(inbox)
        }
    return set()
