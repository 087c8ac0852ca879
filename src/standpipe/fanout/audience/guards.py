"""Checks that stop a mirror or an overwrite from removing too much of an audience."""

from standpipe.errors import StandpipeError, TooManyRejectsError, UnsafeSourceError
from standpipe.fanout.rows.target_rows import TargetRows
from standpipe.fanout.spec import FanoutSpec
from standpipe.fanout.target_state import TargetState
from standpipe.runtime.formatting import format_count


def require_complete_audience(selection: TargetRows, spec: FanoutSpec) -> None:
    """Raise `UnsafeSourceError` for a rejects file, or an empty source without `allow_empty`."""
    if selection.source.is_rejects_file:
        raise UnsafeSourceError(
            f"This is a rejects file, and the {spec.mode} would take it for the whole audience. "
            "Fix the rows in the source, and send that."
        )
    if not (selection.row_set or spec.allow_empty):
        raise UnsafeSourceError(
            "The source has no rows for this target, so everybody would leave the audience. "
            "Nothing was sent. If that is intended, set `allow_empty`."
        )


def check_mirror_ownership(
    target_state: TargetState, selection: TargetRows, spec: FanoutSpec
) -> None:
    """Raise `UnsafeSourceError` for an inbox file whose target is a mirror of another source."""
    member_lists = {location.name: location for location in target_state.list_member_files()}
    inbox_list_name = target_state.locate_members(spec.member_field or "").name
    if spec.member_field and inbox_list_name in member_lists:
        # The inbox is one of the mirrors, but must not write another mirror's member field.
        written_names = {
            target_state.locate_members(link.field.name).name for link in selection.field_mappings
        }
        member_lists = {name: member_lists[name] for name in written_names & member_lists.keys()}
        member_lists.pop(inbox_list_name, None)
    if member_lists:
        name, location = next(iter(member_lists.items()))
        raise UnsafeSourceError(
            "This data extension is a mirror of another source, by its field "
            f"{name.removesuffix('.parquet')}, so an inbox file could put back customers who have "
            "left. Nothing was sent. Add the rows to that source. If that has stopped, delete "
            f"{location} from the `state`."
        )


def check_max_shrink(current_count: int | None, removed_count: int, spec: FanoutSpec) -> None:
    """Raise if `removed_count` exceeds the `max_shrink` share of `current_count`.

    An unknown `current_count` also raises, unless `max_shrink` is 1.
    """
    if current_count is None and spec.max_shrink < 1:
        raise StandpipeError(
            "Marketing Cloud does not say how many rows the data extension has, or its count may "
            "be capped at 200. Nothing was sent. To overwrite it anyway, set `max_shrink` to 1."
        )
    if current_count and removed_count > spec.max_shrink * current_count:
        raise UnsafeSourceError(
            f"The audience would lose {removed_count:,} of its "
            f"{format_count(current_count, 'row')}, which is more than {spec.max_shrink:.0%}. "
            "Nothing was sent. If that is intended, raise `max_shrink`, to 1 at most."
        )


def describe_excess_shrink(
    expected_count: int, delivered_count: int, spec: FanoutSpec
) -> str | None:
    """Return a message if a finished overwrite lost more than `max_shrink`, or else None.

    No check before sending can predict the rows that only Marketing Cloud rejects.
    """
    if expected_count - delivered_count <= spec.max_shrink * expected_count:
        return None
    return (
        f"Marketing Cloud refused so many rows that the audience has {delivered_count:,} "
        f"instead of {expected_count:,}. Fix them, and overwrite it again before you use it."
    )


def check_max_rejected(rejected_count: int, spec: FanoutSpec) -> None:
    """Raise `TooManyRejectsError` if an overwrite's `rejected_count` exceeds `max_rejected`."""
    if rejected_count > spec.max_rejected:
        raise TooManyRejectsError(
            f"The overwrite would lose {format_count(rejected_count, 'rejected row')}. "
            "Nothing was sent. Fix the source, or raise `max_rejected`."
        )
