"""Renders a run's result as the Markdown summary that the Prefect UI shows."""

import re
from urllib.parse import quote

from standpipe.runtime.formatting import format_duration, is_numeric_column
from standpipe.runtime.results import Outcome, Result

_MAX_ITEMS_SHOWN = 200
_CONSOLE_URL_TEMPLATES = {
    "gs": "https://console.cloud.google.com/storage/browser/_details/{bucket}/{key}",
    "s3": "https://console.aws.amazon.com/s3/object/{bucket}?prefix={key}",
}


def render_summary(result: Result) -> str:
    """Return the totals, the outcome table and the notes of `result` as Markdown."""
    facts = [f"**{name}:** {escape_markdown(value)}" for name, value in result.get_totals().items()]
    if result.seconds:
        duration = (
            f"{result.seconds:.1f} s" if result.seconds < 60 else format_duration(result.seconds)
        )
        facts.append(f"**Time:** {duration}")
    notes = [
        _render_message(outcome, message)
        for outcome in result.outcomes
        for message in outcome.get_messages()
    ]
    notes += map(escape_markdown, [*result.alerts, *result.get_next_steps()])
    parts = [" · ".join(facts), _render_table(result.get_summary_table()), _render_list(notes)]
    return "\n\n".join(filter(None, parts)) or escape_markdown(result.format_headline())


def _render_table(summary: list[list[str]]) -> str:
    heading, *rows = ([escape_markdown(cell) for cell in row] for row in summary)
    alignments = ["--:" if is_numeric_column(cells) else "---" for cells in zip(*rows, strict=True)]
    lines = [f"| {' | '.join(row)} |" for row in (heading, alignments, *rows[:_MAX_ITEMS_SHOWN])]
    overflow_note = (
        f"\n\nAnd {len(rows) - _MAX_ITEMS_SHOWN:,} more." if len(rows) > _MAX_ITEMS_SHOWN else ""
    )
    return "\n".join(lines) + overflow_note if rows else ""


def _render_list(items: list[str]) -> str:
    overflow_note = (
        [f"And {len(items) - _MAX_ITEMS_SHOWN:,} more."] if len(items) > _MAX_ITEMS_SHOWN else []
    )
    return "\n".join(f"- {item}" for item in (*items[:_MAX_ITEMS_SHOWN], *overflow_note))


def _render_message(outcome: Outcome, message: str) -> str:
    """Render `message`, with each bucket file linked to its cloud console.

    The console opens the file with the reader's own permissions.
    """
    text = escape_markdown(f"{outcome.name}: {message}")
    for url in outcome.get_output_files():
        scheme, _, path = url.partition("://")
        bucket, _, key = map(quote, path.partition("/"))
        if scheme in _CONSOLE_URL_TEMPLATES:
            console_url = _CONSOLE_URL_TEMPLATES[scheme].format(bucket=bucket, key=key)
            text = text.replace(escape_markdown(url), f"[{escape_markdown(url)}]({console_url})")
    return text


def escape_markdown(value: str) -> str:
    """Escape `value`, so that file and directory names cannot become links, images or HTML."""
    return re.sub(r"[\\`*_\[\]<>|&!#~:@]|(?<=www)\.", r"\\\g<0>", " ".join(value.split()))
