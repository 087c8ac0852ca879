"""The action and the result of `deliveries skip` on a failure that has no file to act on."""

from collections.abc import Callable, Sequence
from typing import ClassVar, override

from standpipe.errors import ConfigError
from standpipe.runtime.pipeline_status import DeliveryAction, UnresolvedFailure
from standpipe.runtime.results import Outcome, Result


class DismissalResult(Result):
    """The result of dismissing an unresolved failure."""

    summary_fields: ClassVar = ()

    dismissed: UnresolvedFailure

    @property
    @override
    def outcomes(self) -> Sequence[Outcome]:
        return []

    @override
    def format_headline(self) -> str:
        return f"{'Would dismiss' if self.dry_run else 'Dismissed'}: {self.dismissed.describe()}"


def apply_dismissal(
    item: UnresolvedFailure,
    action: DeliveryAction,
    dry_run: bool,
    mark_resolved: Callable[[], object],
) -> DismissalResult:
    """Call `mark_resolved`, unless `dry_run` is set. Raise `ConfigError` for any other action."""
    if action != "skip":
        raise ConfigError(
            f"{item.id} is not a file, so there is nothing to {action}. Run the pipeline again, or "
            f"dismiss it with `{item.commands[0]}`."
        )
    if not dry_run:
        mark_resolved()
    return DismissalResult(dismissed=item, dry_run=dry_run)
