"""Terminal output of the commands. Results go to stdout, and everything else to stderr."""

import json
import logging
import re
import sys
from collections.abc import Mapping, Sequence
from typing import override

from cyclopts import App

from standpipe.cli.setting_names import format_settings
from standpipe.runtime.formatting import is_numeric_column
from standpipe.runtime.results import ExitCode, Result

_current_command: App | None = None  # not a ContextVar, since worker threads log too


def print_message(text: str) -> None:
    """Print `text` to stderr, with settings named as options and control characters escaped."""
    print(escape_control_characters(format_as_options(text)), file=sys.stderr, flush=True)


def print_result(
    result: Result,
    as_json: bool,
    keep_setting_names: bool = False,
    exit_code: ExitCode | None = None,
) -> int:
    """Print `result`, and return its exit code.

    Messages name settings as command-line options, unless `keep_setting_names` is set.
    `exit_code` replaces `result.status`, both in the JSON and as the return value.
    """
    if as_json and exit_code is not None:
        fields = result.model_dump(mode="json") | {"status": exit_code}
        print(json.dumps(fields, separators=(",", ":")))
    elif as_json:
        print(result.model_dump_json(ensure_ascii=True))
    elif result.outcomes and result.summary_fields:
        print_table(result.get_summary_table())
    sys.stdout.flush()
    for line in result.get_messages():
        print(
            escape_control_characters(line if keep_setting_names else format_as_options(line)),
            file=sys.stderr,
            flush=True,
        )
    if not as_json:
        duration = f" ({result.seconds:.1f} s)" if result.seconds else ""
        for line in [result.format_headline() + duration, *result.get_next_steps()]:
            print(escape_control_characters(line))
    return result.status if exit_code is None else exit_code


def print_changes(changes: Mapping[str, str], dry_run: bool, as_json: bool) -> None:
    """Print the action for each name in `changes`, as a table or as JSON."""
    if as_json:
        print(json.dumps({"dry_run": dry_run, "changes": changes}))
    elif changes:
        print_table([["name", "would be" if dry_run else "was"], *changes.items()])


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Print `rows` as aligned columns, with the first row as the header.

    Lines are never wrapped, so that they can be searched.
    """
    columns = [
        [escape_control_characters(cell) for cell in column] for column in zip(*rows, strict=True)
    ]
    for column in columns:
        width = max(map(len, column))
        pad = str.rjust if is_numeric_column(column[1:]) else str.ljust
        column[:] = [pad(cell, width) for cell in column]
    for row in zip(*columns, strict=True):
        print(indent + "  ".join(row).rstrip())


def set_current_command(command: App) -> None:
    """Make messages name the options of `command`."""
    global _current_command
    _current_command = command


def format_as_options(text: str) -> str:
    """Return `text` with `on_overlap` as --on-overlap, if the current command has that option."""
    return format_settings(text, _current_command)


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a file name or a cell cannot control the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


class StderrLogHandler(logging.Handler):
    """A log handler that prints each line of a record with `print_message`."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        for line in self.format(record).splitlines():
            print_message(line)
