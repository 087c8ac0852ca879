"""Count the rows of a failed send that Marketing Cloud cannot have received."""

from standpipe.fanout.sending.checkpoints import Checkpoint
from standpipe.fanout.sending.sender import RequestSender


def count_unsent_rows(sender: RequestSender, checkpoint: Checkpoint) -> int:
    """Count the planned rows whose step has no `intent` marker from this run or a resumed one."""

    def count_step(step: str, row_count: int) -> int:
        if checkpoint.has_marker(step, "split"):
            half = row_count // 2
            return count_step(f"{step}a", half) + count_step(f"{step}b", row_count - half)
        return 0 if checkpoint.has_marker(step, "intent") else row_count

    return sum(
        count_step(f"{sender.transport.route}-{index}", len(batch))
        for index, batch in enumerate(sender.plan.batches)
    )
