"""The identity of an exported query, which keeps another query from replacing its export."""

import re
from typing import Final

from standpipe.errors import ConfigError
from standpipe.export.spec import ExportSpec
from standpipe.state import journal
from standpipe.state.records import compute_fingerprint
from standpipe.storage.base import Location

UNKNOWN_QUERY_ID: Final = "unknown"
# The ids are stored, so a change to these tokens would make each export reject its own query.
_TOKEN = re.compile(
    r"""
    (?P<comment> --[^\n]* | \#(?!\d)[^\n]* | /\*.*?\*/ )
    | (?P<run_date> DATE\s*'\d{4}-\d\d-\d\d' )
    | (?P<quote> '{3} | "{3} | ['"`] | \$\$ ) (?:\\.|[^\\])*? (?P=quote)
    | \w+(?:\.\w+)+
    | (?P<word> \w+ )
    | \S
    """,
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)


def compute_query_id(query: str) -> str:
    """Return an id that ignores whitespace, comments, the case of keywords and the run's date.

    A flow has by now replaced `@run_date` with a `DATE 'YYYY-MM-DD'` literal, so all such
    literals count as equal. Qualified names keep their case, as BigQuery's table names do.
    """
    tokens = []
    for match in _TOKEN.finditer(query):
        if match["run_date"]:
            tokens.append("@run_date")
        elif not match["comment"]:
            tokens.append(match[0].lower() if match["word"] else match[0])
    if tokens[-1:] == [";"]:
        tokens.pop()
    # With a letter first, YAML never reads it as a number.
    return f"q{compute_fingerprint(*tokens)[:12]}"


def find_journaled_query_id(state: Location, key: str) -> str | None:
    """Return the id of the last query that ran under the state `key`, if the journal has one."""
    query = (journal.find_settings(state, key) or {}).get("query")
    return compute_query_id(query) if query else None


def require_same_query(spec: ExportSpec, exported_id: str, destination: object) -> None:
    """Raise `ConfigError` unless `exported_id` is that of `spec.query`, or `replace_query`."""
    if exported_id in {compute_query_id(spec.query or ""), spec.replace_query}:
        return
    origin = (
        "a query that neither its record nor the journal in `state` identifies"
        if exported_id == UNKNOWN_QUERY_ID
        else f"another query, with the id {exported_id}"
    )
    raise ConfigError(
        f"{destination} holds the export of {origin}. To keep that export, give this one another "
        f"`to`{' and `glue`' if spec.glue else ''}. To replace it with the rows of this `query`, "
        f"set `replace_query` to {exported_id}."
    )
