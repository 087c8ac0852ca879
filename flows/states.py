"""Standpipe's custom final states, and the outcome of a finished flow run."""

from typing import Any, Final, Self, override
from uuid import UUID

from prefect import State
from prefect.states import Failed

from standpipe.errors import StandpipeError
from standpipe.runtime.results import ExitCode, Outcome

COMPLETED_WITH_REJECTS: Final = "CompletedWithRejects"
COMPLETED_WITH_WARNINGS: Final = "CompletedWithWarnings"
OVERDUE: Final = "Overdue"


def build_failed_state(message: str, name: str = "Failed") -> State[Any]:
    """Return a failed state that carries `message` as a `StandpipeError`.

    Flows return this state instead of raising, because Prefect logs a traceback for an exception.
    """
    return Failed(name=name, message=message, data=StandpipeError(message))


class FlowRunOutcome(Outcome):
    """The outcome of a Job, or of a run that the command line submitted."""

    id: UUID
    state: str
    message: str
    ending: str
    """The final state and its message, as a sentence."""

    @classmethod
    def from_state(cls, name: str, run_id: UUID, state: State[Any], subject: str) -> Self:
        """Build the outcome from a run's `state`. `subject` starts the `ending` sentence."""
        message = state.message or ""
        ending = f"{subject} ended as {state.name}. {message}".strip()
        outcome = cls(name=name, id=run_id, state=str(state.name), message=message, ending=ending)
        outcome.problem = None if state.is_completed() else ending
        return outcome

    @property
    @override
    def status(self) -> ExitCode:
        return ExitCode.INCOMPLETE if self.state == COMPLETED_WITH_REJECTS else super().status

    @property
    @override
    def is_repeated_failure(self) -> bool:
        return self.state == OVERDUE
