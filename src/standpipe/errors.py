"""The errors that Standpipe reports to its user, and functions that format them.

StandpipeError                  the work failed; a later run retries it
├── ConfigError                 the settings are invalid, so nothing was attempted
│   └── BadYamlError
├── BadFileError                the file is unusable with these settings; a retry cannot help
│   ├── FileFormatError
│   ├── AmbiguousFileError
│   │   └── HeaderError
│   ├── LimitExceededError
│   ├── SchemaMismatchError
│   │   ├── ColumnError
│   │   └── OmittedFieldError
│   ├── TooManyRejectsError
│   ├── UnsafeSourceError
│   │   └── AppendOverlapError
│   └── UnknownTargetError
├── HeldError                   only the user can decide whether a valid delivery is loaded
├── ArchiveError                an archived file is missing or altered
├── DamagedRecordError          a stored record cannot be parsed
├── LoginError                  a file server refused the credentials, or has another host key
├── StillQueuedError            a request is still queued after `wait_minutes`
├── ChangedError                another writer changed a file or a table during the operation
├── StoppedError                the run was interrupted, and this thread has just detected it
└── TransientError              a temporary failure; the client that raises it retries first
    └── InDoubtError            the failed call may have been applied

A message says what failed, where, and what to do next. It never holds a secret or a row's values.
"""

import errno
import traceback
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError
    from pydantic_core import ErrorDetails


class StandpipeError(Exception):
    """The work failed for a reason that its message explains in full."""


class ConfigError(StandpipeError):
    """The settings are invalid."""


class BadFileError(StandpipeError):
    """A file cannot be used with the current settings, and a retry cannot help."""


class FileFormatError(BadFileError):
    """The file is corrupt, cut short, not a table, or in an unsupported format."""


class AmbiguousFileError(BadFileError):
    """The file can be read in more than one way. A setting or an edit resolves that."""


class LimitExceededError(BadFileError):
    """The file is past a documented limit."""


class SchemaMismatchError(BadFileError):
    """The file's columns or their types do not fit the destination."""


class TooManyRejectsError(BadFileError):
    """The file has more bad rows than `max_rejected` allows."""


class UnsafeSourceError(BadFileError):
    """Sending the source could remove, duplicate or overwrite rows, so a guard refused it."""


class UnknownTargetError(BadFileError):
    """The business unit or the data extension that the file is meant for does not exist."""


class ChangedError(StandpipeError):
    """A file or a table is no longer the version that was read."""


class StoppedError(StandpipeError):
    """The run was interrupted, and the current thread has detected it."""

    def __init__(self) -> None:
        super().__init__("The run was stopped. Run it again to go on.")


class TransientError(StandpipeError):
    """A temporary failure that a retry may resolve."""


def format_error(error: StandpipeError | OSError) -> str:
    """Return the message of `error`, with advice if the disk is full.

    A failed write to a file that is already open does not name its path, so the advice lists the
    directories that Standpipe writes to.
    """
    if getattr(error, "errno", None) not in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}:
        return str(error)
    return (
        f"The disk has no room ({error}). Rows wait in the temporary folder and in a local "
        "`state`. Make room there, or set TMPDIR, and run again."
    )


def format_unexpected_error(error: BaseException) -> str:
    """Return a message that names the type of `error` and omits its text."""
    return f"An unexpected {type(error).__name__} stopped it. See the log."


def format_traceback(error: BaseException) -> str:
    """Format the traceback of `error` and its causes, without their messages.

    An exception's message may quote a row or a secret.
    """
    chain: list[BaseException] = []
    current: BaseException | None = error
    while current is not None and current not in chain:
        chain.append(current)
        current = current.__cause__ or (
            None if current.__suppress_context__ else current.__context__
        )
    return "\n\nThat led to:\n\n".join(
        "Traceback (most recent call last):\n"
        + "".join(traceback.format_tb(exception.__traceback__))
        + f"{type(exception).__module__}.{type(exception).__qualname__}".removeprefix("builtins.")
        for exception in reversed(chain)
    )


def format_validation_error(error: ValidationError) -> str:
    """Describe every invalid setting in `error`, without the values, which may be secrets."""
    return "; ".join(map(format_error_detail, error.errors())) + "."


def format_error_detail(error: ErrorDetails) -> str:
    """Describe one Pydantic error as the setting's dotted path and its problem."""
    setting_path = ".".join(map(str, error["loc"]))
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    message = {"missing": "is needed", "extra_forbidden": "is not a setting"}.get(
        error["type"], message
    )
    return f"`{setting_path}` {message}" if setting_path else message
