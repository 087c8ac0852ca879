"""Checkpoints: the progress of sending one version of a source to one target.

Each step writes a marker file whose name holds all of its information. One listing therefore
restores a run, no marker's content changes, and no subscriber data can be stored. A step is named
ROUTE-INDEX, followed by `a` or `b` for each split and `r` for each resend. A mirror's departures
have `left-` before the index. In format 1, ROUTE-late is a request without a status.

    RUN/head.json           what is being sent; without it, the other files are orphans
    RUN/STEP.intent         the request is about to be sent
    RUN/STEP.staged         an import's file is uploaded, and the import is about to be started
    RUN/STEP.REQUEST.sent   Marketing Cloud accepted the request under that id
    RUN/STEP.split          the request is sent as two halves instead
    RUN/STEP.done           all rows of the request are confirmed
    RUN/all.done            all steps are done, but other targets were not finished yet

An append adds two files, which `audience.append_log` describes.
"""

import uuid
from collections import defaultdict
from datetime import datetime

from pydantic import Field

from standpipe.state.file_names import select_state_files
from standpipe.state.records import Record
from standpipe.storage.base import Location

_HEADER_FILE = "head.json"
_ATTEMPT_KINDS = ("intent", "staged")
_OTHER_SUFFIXES = (".intent", ".staged", ".sent", ".split", ".done", "append.json", "rows.parquet")


class CheckpointHeader(Record):
    """The content of `head.json`, which identifies what a checkpoint is sending."""

    origins: list[str] = Field(alias="origins")
    """The fingerprint of the rows' origin, for each run that has sent them."""
    rows: str = Field(alias="rows")
    """The fingerprint of the rows, in their order."""
    extension: str = Field(alias="extension")
    """The data extension's id."""
    version: str = Field(alias="version")
    """The fingerprint of everything else that determines the requests."""
    is_repeatable: bool = Field(alias="is_repeatable")
    # Only the appends of version 0.1 have the next three fields.
    targets: list[str] = Field(default=[], alias="targets")
    is_afresh: bool = Field(default=False, alias="is_afresh")
    inherited: list[str] = Field(default=[], alias="inherited")
    """Markers inherited from a finished checkpoint, in addition to those in its directory."""
    started: datetime = Field(alias="started")

    @property
    def content_key(self) -> tuple[str, str]:
        """The rows' fingerprint and the data extension's id."""
        return self.rows, self.extension

    def has_common_origin(self, other: CheckpointHeader) -> bool:
        """Return whether this header and `other` have an origin in common."""
        return not {*self.origins}.isdisjoint(other.origins)


class Checkpoint:
    """The marker files of one send operation, in one directory."""

    def __init__(
        self, directory: Location, header: CheckpointHeader | None, markers: dict[str, datetime]
    ) -> None:
        """Initialize from `markers`, which maps each file's name to its modification time."""
        self._written_at = markers
        names = list(markers)
        names = [*names, *(header.inherited if header else [])]
        self.directory, self.header, self.file_names = directory, header, set(names)
        self._markers = {(name.partition(".")[0], name.rpartition(".")[2]) for name in names}
        self._request_ids = dict(name.split(".")[:2] for name in names if name.endswith(".sent"))

    @classmethod
    def create(cls, target_directory: Location, header: CheckpointHeader) -> Checkpoint:
        """Create a checkpoint in a new subdirectory of `target_directory`."""
        directory = target_directory / uuid.uuid4().hex
        header.save(directory / _HEADER_FILE)
        return cls(directory, header, {})

    @classmethod
    def list_all(cls, root: Location) -> list[Checkpoint]:
        """Return the checkpoints in a target's directory."""
        markers_by_run, headers = defaultdict[str, dict[str, datetime]](dict), {}
        for file in select_state_files(root.list_files(), _HEADER_FILE, *_OTHER_SUFFIXES):
            run_id, _, name = file.location.relative_to(root).rpartition("/")
            if not run_id:
                continue
            markers_by_run[run_id][name] = file.modified
            if name == _HEADER_FILE:
                headers[run_id] = CheckpointHeader.load_listed(file)
        return [
            cls(root / run_id, headers.get(run_id), markers)
            for run_id, markers in markers_by_run.items()
        ]

    @property
    def has_started(self) -> bool:
        """Whether any request has an `intent` marker."""
        return any(kind == "intent" for _, kind in self._markers)

    @property
    def is_finished(self) -> bool:
        """Whether all steps are done."""
        return self.has_marker("all", "done")

    def has_marker(self, step: str, kind: str) -> bool:
        """Return whether `step` has a marker of `kind`."""
        return (step, kind) in self._markers

    def get_earlier_request_id(self, step: str) -> str | None:
        """Return the request id under which an earlier run sent `step`, or None."""
        return self._request_ids.get(step)

    def get_request_name(self, step: str) -> str:
        """Return a name for `step` that is unique to this checkpoint."""
        return f"{self.directory.name}-{step}"

    def list_open_steps(self) -> list[str]:
        """Return the steps whose rows may still be in flight."""
        started_steps = [step for step, kind in self._markers if kind == "intent"]
        return (
            []
            if self.is_finished
            else [step for step in started_steps if not self.has_marker(step, "done")]
        )

    def find_untracked_time(self) -> datetime | None:
        """Return when an earlier run last started a queued request without recording its id."""
        times = (
            self._written_at.get(f"{step}.{'staged' if step.startswith('import-') else 'intent'}")
            for step in self.list_open_steps()
            if not (self.get_earlier_request_id(step) or step.startswith("sync-"))
        )
        return max(filter(None, times), default=None)

    def write_marker(self, step: str, kind: str, request_id: str | None = None) -> None:
        """Write a marker. `intent` and `staged` are rewritten, to timestamp the latest attempt."""
        if kind in _ATTEMPT_KINDS or not self.has_marker(step, kind):
            name = ".".join(filter(None, [step, request_id, kind]))
            Record().save(self.directory / name)
            self.file_names.add(name)
            self._markers.add((step, kind))

    def delete_attempt_markers(self, step: str) -> None:
        """Delete the `intent` and `staged` markers of a request that was certainly not applied."""
        for kind in reversed(_ATTEMPT_KINDS):
            if self.has_marker(step, kind):
                (self.directory / (name := f"{step}.{kind}")).delete()
                self.file_names.discard(name)
                self._markers.discard((step, kind))

    def delete(self) -> None:
        """Delete the checkpoint, starting with its header."""
        (self.directory / _HEADER_FILE).delete()
        self.directory.delete_directory()
