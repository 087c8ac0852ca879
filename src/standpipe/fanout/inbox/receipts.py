"""The text of a receipt, for a reader who has a spreadsheet and no access to settings."""

import re
from collections.abc import Iterator

from standpipe.fanout.inbox.diagnosis import SourceDiagnosis
from standpipe.fanout.result import TargetOutcome
from standpipe.fanout.rows.mapping import ColumnMatch
from standpipe.runtime.durations import format_timestamp
from standpipe.runtime.formatting import format_count, format_skipped_rows

_NOTHING_SENT = "Nothing was sent."
_ASK_OPERATOR = "If you cannot fix that, ask this inbox's team."
_CHECK_AUDIENCE = "Check that the file holds the whole audience. If so, ask this inbox's team."
_WRITE_ISO_DATES = "Write dates as year, month and day, such as 2026-04-23."
# For each setting that a message may advise, the change to the file that makes it unnecessary.
_STEPS_BY_SETTING = {
    "afresh": "Keep only the new rows.",
    "allow_empty": _CHECK_AUDIENCE,
    "create": "Check the name of the folder, which must be the data extension's external key.",
    "date_format": _WRITE_ISO_DATES,
    "decimal_mark": "Save as an Excel workbook (.xlsx), with the numbers in number cells.",
    "delimiter": "Save as an Excel workbook (.xlsx), with each value in its own column.",
    "encoding": "Save as CSV UTF-8.",
    "header_line": "Put the column names in row 1, and the data directly below them.",
    "hidden_rows": "Copy the rows to send into a new workbook, with no filter and no hidden rows.",
    "locale": _WRITE_ISO_DATES,
    "max_age": "Export the data again, so that it is current.",
    "max_rejected": "Fix the rows that are listed here.",
    "max_shrink": _CHECK_AUDIENCE,
    "sheet": "Save the sheet to send as a file of its own.",
}


def format_receipt(
    outcome: TargetOutcome, diagnosis: SourceDiagnosis, is_partly_sent: bool
) -> list[str]:
    """Return the receipt's lines. `is_partly_sent` means that an earlier run sent some rows."""
    if outcome.problem:
        return list(_describe_failure(outcome, diagnosis, is_partly_sent))
    return list(_describe_finished_send(outcome, diagnosis))


def replace_setting_advice(message: str) -> str:
    """Replace each sentence or clause that names a `setting` with a step for a spreadsheet."""
    sentences = []
    for sentence in re.split(r"(?<=\.) (?=[A-Z`])|; (?=[^;]*`)", message):
        names = re.findall(r"`(\w+)", sentence)
        steps = (_STEPS_BY_SETTING[name] for name in names if name in _STEPS_BY_SETTING)
        sentences.append(next(steps, _ASK_OPERATOR) if names else sentence)
    *leading, last = dict.fromkeys(sentences)
    return " ".join([*(sentence.removesuffix(".") + "." for sentence in leading), last])


def _describe_failure(
    outcome: TargetOutcome, diagnosis: SourceDiagnosis, is_partly_sent: bool
) -> Iterator[str]:
    if outcome.delivered:
        yield f"This file was sent only in part. {format_count(outcome.delivered, 'row')} arrived."
    elif is_partly_sent or outcome.departed or outcome.not_sent < outcome.unknown:
        yield "This file could not be sent in full. Some of its rows may have arrived."
    else:
        yield _NOTHING_SENT
    problems = [
        *(
            replace_setting_advice(error.replace(f" {_NOTHING_SENT}", ""))
            for error in diagnosis.errors
        ),
        *(_list_column_fixes(diagnosis.columns) if diagnosis.columns else ()),
        *_list_row_problems(diagnosis),
    ]
    yield from (f"- {line}" for line in problems or [replace_setting_advice(outcome.problem or "")])
    yield "The file was taken out of the inbox. Fix your copy, and drop it there again."


def _describe_finished_send(outcome: TargetOutcome, diagnosis: SourceDiagnosis) -> Iterator[str]:
    has_remote_rejects = outcome.rejected > sum(outcome.reasons.values())
    departure_count = outcome.departed + outcome.not_departed
    if not (outcome.delivered or outcome.unknown or departure_count or has_remote_rejects):
        yield _NOTHING_SENT
    yield (
        f"{outcome.delivered:,} of {format_count(outcome.read, 'row')} arrived in Marketing Cloud."
    )
    yield from format_skipped_rows(outcome.skipped_rows)
    if outcome.superseded:
        yield (
            f"Skipped: {format_count(outcome.superseded, 'row')} whose key comes again further "
            "down. The last one counts."
        )
    if outcome.unchanged and outcome.first_sent_at:
        yield (
            f"Skipped: {format_count(outcome.unchanged, 'row')} already appended, first at "
            f"{format_timestamp(outcome.first_sent_at)}."
        )
    elif outcome.unchanged:
        yield f"Skipped: {format_count(outcome.unchanged, 'row')} that it already holds."
    if outcome.departed:
        yield f"Left the audience: {format_count(outcome.departed, 'key')} not in this file."
    if outcome.departures:
        yield (
            f"Perhaps still in the audience: {format_count(outcome.not_departed, 'key')}, listed "
            f"in {_get_file_name(outcome.departures)}."
        )
    if outcome.rejects:
        yield f"Rejected: {format_count(outcome.rejected, 'row')}."
        yield from (f"- {line}" for line in _list_row_problems(diagnosis))
        step = (
            "Fix them in your own file, and drop the whole of it again."
            if outcome.mode in {"mirror", "overwrite"}
            else "Fix them there, and drop that file in the same inbox folder."
        )
        yield f"Each is in {_get_file_name(outcome.rejects)}, with its reason. {step}"
    if outcome.unknown_rows:
        yield (
            f"Not confirmed: {format_count(outcome.unknown, 'row')}, listed in "
            f"{_get_file_name(outcome.unknown_rows)}. Look for them in Marketing Cloud before you "
            "send them again."
        )


def _list_column_fixes(match: ColumnMatch) -> Iterator[str]:
    suggested_names = {link.field.name for link in match.suggested_mappings}
    unused_names = ", ".join(
        field.name for field in match.unused_fields if field.name not in suggested_names
    )
    if match.unmatched and not (match.field_mappings or match.suggested_mappings):
        yield f"Put the column names in row 1. They can be: {unused_names}."
        return
    for column in match.unmatched:
        name = " ".join(column.name.split())
        if field := column.intended_field:
            yield f"Rename the column {name} to {field.name}."
        elif unused_names:
            yield f"Delete the column {name}, or rename it if it holds one of: {unused_names}."
        else:
            yield f"Delete the column {name}."
    for name in match.missing_names:
        if name not in suggested_names:
            yield f"Add a column named {name}."


def _list_row_problems(diagnosis: SourceDiagnosis) -> Iterator[str]:
    for reason, problem in diagnosis.row_problems.items():
        numbers = ", ".join(map(str, problem.first_row_numbers))
        if unlisted_count := problem.row_count - len(problem.first_row_numbers):
            numbers += f" and {unlisted_count:,} more"
        yield (
            f"{format_count(problem.row_count, 'row')} ({numbers}): "
            f"{replace_setting_advice(reason)}"
        )


def _get_file_name(url: str) -> str:
    return url.rpartition("/")[2]
