"""Map Adobe's headers to the table's column names and types."""

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final

from standpipe.errors import AmbiguousFileError, SchemaMismatchError
from standpipe.ingest.loading.periods import Grain
from standpipe.ingest.spec import ColumnOverride
from standpipe.state.records import compute_fingerprint
from standpipe.tabular.name_matching import AmbiguousNamesError, MatchKeys, NameMatcher, fold_case
from standpipe.tabular.rounded_numbers import is_identifier_name
from standpipe.warehouse.base import ARROW_TYPES, Column

log = logging.getLogger(__name__)

SOURCE_COLUMN: Final = Column(
    "_source", "STRING", "The source, such as a report suite, of this row."
)
DELIVERY_ID_COLUMN: Final = Column("_delivery_id", "STRING", "The delivery that brought this row.")
DELIVERED_AT_COLUMN: Final = Column(
    "_delivered_at", "TIMESTAMP", "When the delivery's file was written."
)
RANGE_START_COLUMN: Final = Column("_range_start", "DATE", "The first day in the file's name.")
RANGE_END_COLUMN: Final = Column("_range_end", "DATE", "The last day in the file's name.")
METADATA_COLUMNS: Final = (
    SOURCE_COLUMN,
    DELIVERY_ID_COLUMN,
    DELIVERED_AT_COLUMN,
    RANGE_START_COLUMN,
    RANGE_END_COLUMN,
)

_COUNT_METRIC = re.compile(
    r"((hourly|daily|weekly|monthly|quarterly|yearly)_)?(unique_)?visitors|visits(_all_visitors)?"
    r"|(page|product|cart)_views|cart_(additions|removals)|single_(page_visits|access)"
    r"|bounces|carts|checkouts|entries|exits|instances|occurrences|orders|reloads|searches|units"
)
_SLOT = re.compile(r"(?:^|_)((?:evar|prop|event)\d+)$")
_EVENT = re.compile(r"\(event\d+\)$", re.IGNORECASE)
_MAX_NAME_LENGTH = 280  # BigQuery takes 300 characters, and a suffix may follow
_DATE_UNIT = re.compile(r"(?:date_(?:range_)?)?(hour|day|week|month|quarter|year)")
_DATE_LABEL_TYPES = {"DATE", "DATETIME", "STRING"}


@dataclass(frozen=True)
class DateCandidate:
    """A header such as `Day`, which is the report's date only if its values are date labels."""

    unit: Grain
    """The unit that the header names."""
    column: Column
    """The column to use if it is the date."""


@dataclass(frozen=True)
class ReportField:
    """One of a report's columns."""

    header: str
    column: Column
    """The table column that it is loaded into."""
    report_type: str
    """Its type from `columns`, the file or Adobe's conventions. The table's may differ."""
    is_date: bool = False
    date_candidate: DateCandidate | None = None
    """Set only in a report that has no `Date`."""
    previous_header: str | None = None
    """The table's label for the column, if only the variable's slot matched it to `header`."""
    is_identifier: bool = False
    """Whether it is text that is named for ids or phone numbers, with no declared type."""


def to_column_name(header: str) -> str:
    """Convert a header to a valid column name, independently of other headers.

    `Page ID (c1) (prop1)` becomes `page_id_c1_prop1`.
    """
    folded = unicodedata.normalize("NFKD", header.casefold())
    folded = "".join(char for char in folded if not unicodedata.combining(char))
    name = "_".join(re.findall("[a-z0-9]+", folded))
    if (
        not name
        or len(name) > _MAX_NAME_LENGTH
        or any(char.isalnum() and not char.isascii() for char in folded)
    ):
        # A hash distinguishes headers that differ in dropped characters. The slot stays last.
        hash_suffix = compute_fingerprint(unicodedata.normalize("NFKC", header.casefold()))[:6]
        slot = _find_slot(name) or ""
        name = "_".join(
            filter(None, [name.removesuffix(slot)[:250].strip("_"), f"x{hash_suffix}", slot])
        )
    return f"c_{name}" if name[0].isdigit() else name


def map_header(
    header: Sequence[str],
    overrides: Mapping[str, ColumnOverride],
    table: Sequence[Column],
    file_types: Mapping[int, str] | None = None,
) -> list[ReportField]:
    """Map each header to a column of `table`, which is empty if there is no table yet.

    `file_types` has the types that the file declares, by index in `header`.
    Raise `AmbiguousFileError` if only the order of the headers could decide between two columns,
    and `SchemaMismatchError` if a name or a type conflicts with the table or with `overrides`.
    """
    report_columns = [column for column in table if not column.name.startswith("_")]
    descriptions = [column.description for column in report_columns if column.description]
    default_names = _assign_default_names(header, descriptions)
    override_keys = _match_override_keys(header, default_names, list(overrides), descriptions)
    header_overrides = [
        ColumnOverride() if key is None else overrides[key] for key in override_keys
    ]
    renames = [override.name and override.name.lower() for override in header_overrides]
    if repeated_names := [name for name in renames if name and renames.count(name) > 1]:
        raise SchemaMismatchError(f"`columns` gives two columns the name {repeated_names[0]}.")
    existing_columns = _match_table_columns(header, default_names, renames, report_columns)
    used_names = {column.name.lower() for column in table} | set(filter(None, renames))
    new_indices = [
        index for index, name in enumerate(renames) if not (name or index in existing_columns)
    ]
    distinct_names = _deduplicate_names(
        [to_column_name(header[index]) for index in new_indices], used_names
    )
    new_names = dict(zip(new_indices, distinct_names, strict=True))
    date_index = _find_date_index(header, default_names, renames)

    fields = []
    for index, (text, override) in enumerate(zip(header, header_overrides, strict=True)):
        file_type = (file_types or {}).get(index)
        if (
            index == date_index
            and index in existing_columns
            and existing_columns[index].type in {"DATE", "DATETIME"}
        ):
            file_type = None  # the table's rows are dated, so these must be checked for overlap
        default_type = "DATE" if index == date_index else _get_adobe_type(text)
        report_type = override.type or file_type or default_type
        column = existing_columns.get(index) or Column(
            override.name or new_names[index], report_type, text
        )
        if column.type not in ARROW_TYPES or override.type not in {None, column.type}:
            raise SchemaMismatchError(
                f"The column {column.name} is {column.type} in the table, but {report_type} in "
                "this report. Change the table, or give the column another name in `columns`."
            )
        is_date = index == date_index and report_type in _DATE_LABEL_TYPES
        candidate = None
        if date_index is None:
            is_type_fixed = index in existing_columns or bool(override.type or file_type)
            candidate = _find_date_candidate(text, column, is_type_fixed)
        renaming_key = override_keys[index] if override.name else None
        previous_header = _find_previous_header(text, column, renaming_key)
        is_untyped_text = column.type == "STRING" and not (override.type or file_type)
        is_identifier = is_untyped_text and is_identifier_name(text)
        fields.append(
            ReportField(
                text, column, report_type, is_date, candidate, previous_header, is_identifier
            )
        )
    return fields


def _get_adobe_type(header: str) -> str:
    """Return the type of an Adobe metric by its header, and STRING for any other header."""
    name = to_column_name(header)
    if name == "revenue" or _EVENT.search(unicodedata.normalize("NFKC", header)):
        return "NUMERIC"
    return "INT64" if _COUNT_METRIC.fullmatch(name) else "STRING"


def _find_date_index(
    header: Sequence[str], default_names: MatchKeys, renames: MatchKeys
) -> int | None:
    column_names = [to_column_name(text) for text in header]
    name_lists = (renames, default_names, column_names)
    return next((names.index("date") for names in name_lists if "date" in names), None)


def _find_date_candidate(header: str, column: Column, is_type_fixed: bool) -> DateCandidate | None:
    match = _DATE_UNIT.fullmatch(name := to_column_name(header))
    # Four digits under `Year` may as well be a model year or a year of birth.
    if not match or name == "year" or column.type not in _DATE_LABEL_TYPES:
        return None
    return DateCandidate(Grain(match[1]), column if is_type_fixed else replace(column, type="DATE"))


def _find_previous_header(header: str, column: Column, renaming_key: str | None) -> str | None:
    """Return the column's label if neither it nor a key of `columns` names `header`."""
    name, label = to_column_name(header), _get_label(column)
    known_names = {to_column_name(text) for text in (column.name, label, renaming_key) if text}
    slot = _find_slot(name)
    return label if slot and slot == _get_column_slot(column) and name not in known_names else None


def _assign_default_names(header: Sequence[str], descriptions: list[str]) -> list[str]:
    """Return each header's name without overrides. Repeats are numbered in the table's order."""
    matcher = NameMatcher(header, descriptions)
    matcher.match_keys(header, descriptions)
    table_names = _deduplicate_names([to_column_name(text) for text in descriptions], set())
    names = {index: table_names[match] for index, match in matcher.matches.items()}
    new_indices = [index for index in range(len(header)) if index not in names]
    new_names = _deduplicate_names(
        [to_column_name(header[index]) for index in new_indices], set(names.values())
    )
    names.update(zip(new_indices, new_names, strict=True))
    return [names[index] for index in range(len(header))]


def _match_override_keys(
    header: Sequence[str], default_names: list[str], keys: list[str], descriptions: list[str]
) -> MatchKeys:
    """Return each header's key in `columns`: by exact text, case, default name, and then slot."""
    # If the table has both `ID` and `id`, the key `ID` does not apply to a report with only `id`.
    exact_names = {to_column_name(text) for text in set(header) & set(descriptions)}
    loose_keys = [
        None if key in descriptions and to_column_name(key) in exact_names else key for key in keys
    ]
    normalized_keys = [key and to_column_name(key) for key in loose_keys]
    matcher = NameMatcher(header, keys)
    try:
        matcher.match_keys(header, keys)
        matcher.match_keys(fold_case(header), fold_case(loose_keys))
        matcher.match_keys(default_names, normalized_keys)
    except AmbiguousNamesError as error:
        raise AmbiguousFileError(
            f"`columns` names {error.right}, which is ambiguous for the report's {error.left}. "
            "Write each key exactly as its header."
        ) from None
    matcher.match_unique_keys(_find_slots(default_names), _find_slots(normalized_keys))
    for index, key in enumerate(keys):
        if index not in matcher.matches.values():
            log.warning("`columns` names %r, which this report does not have.", key)
    matched_keys = {index: keys[match] for index, match in matcher.matches.items()}
    return [matched_keys.get(index) for index in range(len(header))]


def _match_table_columns(
    header: Sequence[str], default_names: list[str], renames: MatchKeys, columns: list[Column]
) -> dict[int, Column]:
    """Return the existing column for each header's index, trying successively looser keys."""

    def mask_renamed(keys: MatchKeys) -> MatchKeys:
        return [None if name else key for key, name in zip(keys, renames, strict=True)]

    labels = [_get_label(column) for column in columns]
    normalized_headers = mask_renamed([to_column_name(text) for text in header])
    # `sales_2`, generated for `Sales %`, is not the column for a header `Sales 2`.
    chosen_names = [
        None if _has_generated_name(column) else to_column_name(column.name) for column in columns
    ]
    matcher = NameMatcher(header, labels)
    try:
        matcher.match_keys(renames, [column.name.lower() for column in columns])
        matcher.match_keys(mask_renamed(header), [column.description for column in columns])
        matcher.match_keys(mask_renamed(header), _list_undescribed_names(columns))
        matcher.match_keys(mask_renamed(fold_case(header)), fold_case(labels))
        matcher.match_keys(normalized_headers, [to_column_name(label) for label in labels])
        matcher.match_keys(normalized_headers, chosen_names)
        matcher.match_keys(mask_renamed(default_names), chosen_names)
    except AmbiguousNamesError as error:
        raise AmbiguousFileError(
            f"Cannot match the report's {error.left} to the table's {error.right}: the names "
            "differ only in case or punctuation. Give each header its column in `columns`."
        ) from None
    matcher.match_unique_keys(
        mask_renamed(_find_slots(default_names)), list(map(_get_column_slot, columns))
    )
    existing = {index: columns[match] for index, match in matcher.matches.items()}
    for index, column in existing.items():
        if renames[index]:
            _check_rename(header[index], column, header)
    return existing


def _check_rename(text: str, column: Column, header: Sequence[str]) -> None:
    """Raise `SchemaMismatchError` if a report with `id` and `ID` maps one to the other's column."""
    column_header = column.description
    if (
        column_header
        and column_header != text
        and column_header in header
        and to_column_name(column_header) == to_column_name(text)
    ):
        raise SchemaMismatchError(
            f"`columns` maps {text!r} to the column {column.name}, which holds {column_header!r}. "
            f"Write the key as {column_header!r}, or give {text!r} another name."
        )


def _list_undescribed_names(columns: list[Column]) -> MatchKeys:
    """Return the names that stand for a header. With `id` and `id_2`, either may hold `id`."""
    names = [None if column.description else column.name for column in columns]
    folded_names = set(fold_case(names))
    return [None if f"{name}_2".casefold() in folded_names else name for name in names]


def _has_generated_name(column: Column) -> bool:
    if not column.description:
        return False
    return bool(re.fullmatch(rf"{to_column_name(column.description)}(_\d+)?", column.name))


def _get_label(column: Column) -> str:
    return column.description or column.name


def _get_column_slot(column: Column) -> str | None:
    return _find_slot(to_column_name(column.name)) or _find_slot(to_column_name(_get_label(column)))


def _find_slots(names: MatchKeys) -> MatchKeys:
    return [name and _find_slot(name) for name in names]


def _find_slot(name: str) -> str | None:
    """Return the Adobe variable slot that ends a column name, such as `evar3`, or None."""
    match = _SLOT.search(name)
    return match[1] if match else None


def _deduplicate_names(names: list[str], reserved_names: set[str]) -> list[str]:
    """Add a number to each repeated or reserved name, avoiding the other names in `names`."""
    original_names, used_names, unique_names = set(names), set(reserved_names), []
    for name in names:
        unique_name, number = name, 1
        while unique_name in used_names or (unique_name != name and unique_name in original_names):
            number += 1
            unique_name = f"{name}_{number}"
        used_names.add(unique_name)
        unique_names.append(unique_name)
    return unique_names
