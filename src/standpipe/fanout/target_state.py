"""The locations of one data extension's files in the state store."""

from dataclasses import dataclass

from standpipe.fanout.sending.checkpoints import Checkpoint
from standpipe.fanout.targets import FanoutTarget, TargetId, sanitize_name
from standpipe.state.file_names import select_state_files
from standpipe.state.layout import StateDirectory
from standpipe.storage.base import Location
from standpipe.tabular.text import fold_name


@dataclass(frozen=True)
class TargetState:
    """Locates a target's checkpoints, snapshots, member lists and append log."""

    state: Location
    target: FanoutTarget
    target_id: TargetId

    def get_directory(self, kind: StateDirectory) -> Location:
        """Return this data extension's directory for state of `kind`."""
        return self.state / kind / self.target_id.state_key

    def get_legacy_directory(self, kind: StateDirectory) -> Location:
        """Return the directory that version 0.1 used for state of `kind`.

        All accounts with the same unit name and key shared it.
        """
        return self.state / kind / self.target.state_key

    def locate_members(self, member_field: str) -> Location:
        """Return the location of the member list for `member_field`.

        A data extension can hold several audiences, each in its own field.
        """
        return self.get_directory(StateDirectory.MEMBERS) / _format_members_name(member_field)

    def locate_legacy_members(self, member_field: str) -> Location:
        """Return the location that version 0.1 used for the member list of `member_field`."""
        return self.get_legacy_directory(StateDirectory.MEMBERS) / _format_members_name(
            member_field
        )

    def list_member_files(self) -> list[Location]:
        """Return the member list of each mirror of this data extension."""
        directories = [
            self.get_directory(StateDirectory.MEMBERS),
            self.get_legacy_directory(StateDirectory.MEMBERS),
        ]
        files = (file for directory in directories for file in directory.list_files())
        return [file.location for file in select_state_files(files, ".parquet")]

    def locate_untracked_requests(self) -> Location:
        """Return the location of the record of untracked requests."""
        return self.state / StateDirectory.UNTRACKED / f"{self.target_id.state_key}.json"

    def find_checkpoints(self) -> list[Checkpoint]:
        """Return this target's checkpoints, including those of version 0.1."""
        return [
            *Checkpoint.list_all(self.get_directory(StateDirectory.CHECKPOINTS)),
            *self.find_legacy_checkpoints(),
        ]

    def find_legacy_checkpoints(self) -> list[Checkpoint]:
        """Return the checkpoints of version 0.1 that do not name another data extension.

        They are not migrated, but finished and deleted in their legacy directory.
        """
        return [
            checkpoint
            for checkpoint in Checkpoint.list_all(
                self.get_legacy_directory(StateDirectory.CHECKPOINTS)
            )
            if not checkpoint.header
            or checkpoint.header.extension.lower() == self.target_id.extension_id
        ]


def _format_members_name(member_field: str) -> str:
    return f"{sanitize_name(fold_name(member_field))}.parquet"
