"""The inputs that all steps of a target's sync share."""

from dataclasses import dataclass

from standpipe.fanout.lookups import TargetGroup
from standpipe.fanout.sending.plans import SendPlanner
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.target_state import TargetState
from standpipe.fanout.targets import FanoutTarget, TargetId
from standpipe.storage.base import Location


@dataclass(frozen=True)
class SyncContext:
    """The settings, the target, the source's planner and the state store of one sync."""

    spec: FanoutSpec
    group: TargetGroup
    planner: SendPlanner
    state: Location

    @property
    def target(self) -> FanoutTarget:
        """The target that sends for all of `group`."""
        return self.group.primary.target

    def get_target_state(self) -> TargetState:
        """Return the locations of the target's files in the state store."""
        # In a dry run, a data extension that would be created has no id, and so no state.
        target_id = self.group.primary.target_id or TargetId("dry-run", "new")
        return TargetState(self.state, self.target, target_id)
