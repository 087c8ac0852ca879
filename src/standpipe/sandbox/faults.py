"""The faults that the sandbox can inject."""

from collections import Counter
from dataclasses import dataclass, fields
from ipaddress import ip_address
from random import Random
from typing import Literal
from urllib.parse import urlsplit

from standpipe.sandbox.http_messages import MAX_BODY_BYTES


@dataclass(frozen=True, kw_only=True)
class Faults:
    """The Marketing Cloud failures to simulate. All are off by default.

    Faults can be combined. A chance is a probability from 0 to 1. Token requests and SOAP calls do
    not count as REST calls.
    """

    seed: int = 0
    """The random seed. The same seed and the same sequence of calls give the same faults."""

    latency: float = 0
    """Real seconds added to every response, after the call is applied. Other calls do not wait."""

    pending_polls: int = 0
    """Each request is Pending, then Executing, for this many polls. Then its rows are written."""

    queue_seconds: float = 0
    """Each request is Pending, then Executing, for this long by the sandbox's clock.

    Its rows are then written, polled or not, unless another fault also requires polls.
    """

    out_of_order: bool = False
    """Each request needs 0 to 3 more polls, at random, and is applied on the last of them."""

    absent_polls: int = 0
    """Each request's first polls get HTTP 200 with no `status`, although the request exists.

    They precede any pending polls, and do not delay the write.
    """

    absent_forever: bool = False
    """Rows are written, but neither the status nor the results of their request appear."""

    absent_message: bool = True
    """An absent status comes with the not-found message. If false, with no message at all."""

    request_error: bool = False
    """Requests end as `Error`, with `hasErrors` false, and none of their rows are written."""

    request_error_chance: float = 0
    """A request ends as `Error`, with `hasErrors` false, after writing a random subset of rows."""

    deadlock_first: int = 0
    """This many rows, counted across requests, fail as deadlock victims."""

    deadlock_chance: float = 0
    """A row fails as a deadlock victim.

    The chance doubles while another request to the same data extension is unfinished.
    """

    results: Literal["$page", "page", "unpaged", "errors_only"] = "$page"
    """Results are paged by `$page`, paged by `page`, not paged, or list only the failed rows."""

    empty_results: int = 0
    """Each request's first results calls have no items."""

    import_seconds: float = 0
    """Each import takes this long by the sandbox's clock, and reads its file only at the end."""

    import_errors_first: int = 0
    """The first imports end as `Error`, and none of their rows are written."""

    import_status: str = "Completed"
    """The status that a finished import reports."""

    import_skipped_rows: int = 0
    """An import skips this many of its last rows, and reports no error for them."""

    import_first_row_id: int = 1
    """The `rowId` of the first row after the header, in an import's errors."""

    sync_busy_first: int = 0
    """The first synchronous writes get HTTP 400 with code 10006 and no reason."""

    throttle_every: int = 0
    """Every Nth REST call gets HTTP 429 with code 50100 and Retry-After."""

    retry_after: int = 0
    """The seconds in a Retry-After header."""

    blocked_chance: float = 0
    """A REST call gets HTTP 429 with code 50200 and no Retry-After."""

    unavailable_chance: float = 0
    """A REST call gets HTTP 503 with code 50300 and Retry-After."""

    server_error_chance: float = 0
    """A REST call gets HTTP 500 with a body that is not JSON, and is not applied."""

    reset_chance: float = 0
    """A REST call has its connection reset, and is not applied."""

    reset_after_write_chance: float = 0
    """A write is accepted, and then reset or, half of the time, answered with a non-JSON 500."""

    redirect_to: str | None = None
    """Every REST call gets HTTP 307 to its own path under this loopback URL."""

    max_body_bytes: int = MAX_BODY_BYTES
    """A submit with a larger body gets HTTP 413. The limit can only be lowered."""

    oversize_reply: Literal["413", "errorcode", "resultMessages"] = "413"
    """An asynchronous submit that is too large gets HTTP 413, or HTTP 400 in either error shape."""

    quota_exceeded: bool = False
    """Every asynchronous submit gets HTTP 400 that mentions a limit, whatever its size."""

    lookup_errors_first: int = 0
    """The first reads of a data extension by its key get HTTP 400 with `lookup_error_code`."""

    lookup_error_code: int = 10000
    """The code of those errors, such as 10000 (generic) or 30000 (runtime)."""

    unrecognized_write_reply: bool = False
    """A write is accepted, and then answered with HTTP 400 and an undocumented code."""

    row_cap: bool = False
    """REST reads and counts at most 200 rows of a data extension. SOAP reads all of them."""

    missing_scopes: str = ""
    """The scopes that no package has, separated by spaces, such as automations_execute."""

    missing_scope_as_401: bool = False
    """A REST call without its scope gets HTTP 401, like an expired token, instead of 403."""

    unlisted_scopes: bool = False
    """A token response does not list its scopes."""

    soap_error: str = ""
    """Every SOAP call gets HTTP 200 with this status, such as "Error: API Permission Failed"."""

    soap_throttle_first: int = 0
    """The first SOAP calls get HTTP 500 with the fault Rate Limited."""

    throttle_first: int = 0
    """The first REST calls get HTTP 429 with code 50100 and Retry-After."""

    not_found_as_200: bool = False
    """Rows sent to an unknown data extension get the error under HTTP 200 instead of 400."""

    token_lifetime_calls: int = 0
    """A token is refused after this many calls, regardless of its `expires_in`."""

    token_throttle_first: int = 0
    """The first token calls get HTTP 429 with code 50200."""

    wrong_mid: bool = False
    """Authentication ignores `account_id`, and the token's context shows the enterprise's MID."""

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            if name.endswith("_chance") and not 0 <= value <= 1:
                raise ValueError(f"{name} is {value}. Use a chance from 0 to 1.")
            if name != "seed" and isinstance(value, int | float) and not value >= 0:
                raise ValueError(f"{name} is {value}. Use 0 or more.")
        if self.max_body_bytes > MAX_BODY_BYTES:
            raise ValueError(
                f"max_body_bytes is {self.max_body_bytes}. Use at most {MAX_BODY_BYTES}."
            )
        if self.redirect_to is not None and not _is_loopback(self.redirect_to):
            raise ValueError(
                f"redirect_to is {self.redirect_to!r}. "
                "Use a loopback URL, such as that of a second sandbox."
            )


def _is_loopback(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        is_local = host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
    return is_local and parts.scheme in ("http", "https")


class FaultState:
    """A set of faults, with the counters and random sequences used since its activation."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self._rest_call_count = 0
        self._remaining_deadlocks = faults.deadlock_first
        self._event_counts: Counter[str] = Counter()
        self._generators: dict[str, Random] = {}

    def get_generator(self, purpose: str) -> Random:
        """Return the seeded random generator for `purpose`."""
        # One sequence per purpose, so that enabling a fault does not change another's draws.
        if purpose not in self._generators:
            self._generators[purpose] = Random(f"{self.faults.seed} {purpose}")
        return self._generators[purpose]

    def should_inject(self, purpose: str, chance: float) -> bool:
        """Return True with probability `chance`, drawn from the generator for `purpose`."""
        return chance > 0 and self.get_generator(purpose).random() < chance

    def should_throttle(self) -> bool:
        """Count a REST call, and return whether it is throttled."""
        self._rest_call_count += 1
        interval = self.faults.throttle_every
        is_periodic = interval > 0 and self._rest_call_count % interval == 0
        return is_periodic or self._rest_call_count <= self.faults.throttle_first

    def is_among_first(self, event: str, count: int) -> bool:
        """Count an occurrence of `event`, and return whether it is one of the first `count`."""
        self._event_counts[event] += 1
        return self._event_counts[event] <= count

    def draw_deadlock_victims(self, row_count: int, *, is_contended: bool) -> set[int]:
        """Return the indices of the deadlock victims among the next `row_count` rows."""
        victims = set(range(min(row_count, self._remaining_deadlocks)))
        self._remaining_deadlocks -= len(victims)
        if chance := self.faults.deadlock_chance * (2 if is_contended else 1):
            draw = self.get_generator("deadlock").random
            victims.update(index for index in range(row_count) if draw() < chance)
        return victims
