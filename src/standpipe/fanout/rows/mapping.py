"""Map the source's columns to the fields of a data extension."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import pyarrow.compute as pc

from standpipe.clients.sfmc.data_extensions import DataExtension, ExtensionField
from standpipe.errors import SchemaMismatchError, StandpipeError
from standpipe.fanout.rows.spooled_rows import SpooledRows
from standpipe.fanout.spec import FanoutSpec
from standpipe.tabular.cell_patterns import is_value, normalize_name
from standpipe.tabular.text import fold_name

_KEY_LENGTH, _TEXT_LENGTH = 254, 4_000
_UPDATING_MODES = {"upsert", "mirror"}


@dataclass(frozen=True)
class FieldMapping:
    """A source column and the field to which it is sent."""

    column_index: int | None
    """None for a mirror's member field that has no column, and so is true in every row."""
    field: ExtensionField
    is_verbatim: bool = False
    """Whether text is a key as Marketing Cloud stores it, and is neither cleaned nor validated."""


class ColumnError(SchemaMismatchError):
    """A column has no field, or a required field has no column."""


@dataclass(frozen=True)
class UnmatchedColumn:
    """A source column that matches no field, with the fields of the most similar name."""

    index: int
    name: str
    closest_fields: Sequence[ExtensionField]

    @property
    def intended_field(self) -> ExtensionField | None:
        """The closest field, if the column only misspells or shortens its name."""
        if len(self.closest_fields) != 1:
            return None
        name, field_name = normalize_name(self.name), normalize_name(self.closest_fields[0].name)
        is_shortened = field_name.removeprefix(name) in {"address", "number"}
        return (
            self.closest_fields[0] if is_shortened or sorted(name) == sorted(field_name) else None
        )


@dataclass(frozen=True)
class ColumnMatch:
    """The result of matching a source's columns to a data extension's fields."""

    field_mappings: Sequence[FieldMapping]
    unmatched: Sequence[UnmatchedColumn]
    unused_fields: Sequence[ExtensionField]
    missing_names: Sequence[str]
    """The fields that need a column and have none."""

    @property
    def suggested_mappings(self) -> list[FieldMapping]:
        """The mappings that renaming each unmatched column to its intended field would add."""
        return [
            FieldMapping(column.index, field)
            for column in self.unmatched
            if (field := column.intended_field)
        ]


def match_columns(source: SpooledRows, extension: DataExtension, spec: FanoutSpec) -> ColumnMatch:
    """Return the mappings, the unmatched columns and the fields without a column."""
    columns, split_index = _get_sent_columns(source, spec), find_split_column(source, spec)
    matches = _match_fields(columns, extension.fields, split_index)
    field_mappings = [FieldMapping(index, field) for index, field in matches.items()]
    unused_fields = [field for field in extension.fields if field not in matches.values()]
    unmatched = [
        UnmatchedColumn(
            index,
            f"column {index + 1}" if is_value(name) else name,  # a JSON key may be data
            _find_closest_fields(name, unused_fields),
        )
        for index, name in columns.items()
        if index not in matches and index != split_index
    ]
    missing_names = (
        list_missing_fields(extension, field_mappings, spec.mode in _UPDATING_MODES)
        if source.header
        else []
    )
    return ColumnMatch(field_mappings, unmatched, unused_fields, missing_names)


def map_columns(
    source: SpooledRows, extension: DataExtension, spec: FanoutSpec
) -> tuple[FieldMapping, ...]:
    """Return the mapping of each column that is sent, and of a mirror's member field.

    Raises:
        SchemaMismatchError: If `spec.mode` updates rows and `extension` has no primary key.
        ColumnError: If a column has no field, or a required field has no column.
    """
    if spec.mode in _UPDATING_MODES and not extension.key_fields:
        raise SchemaMismatchError(
            f"{extension.key} has no primary key, so each run would add its rows again. If that "
            "is intended, set `mode` to append or overwrite."
        )
    match = match_columns(source, extension, spec)
    pairs = list(match.field_mappings)
    if match.unmatched:
        # Marketing Cloud may drop such a column silently. For a file without a header, the names
        # are the values of its first row, so they are shown only if some column matched a field.
        names = ", ".join(map(_describe_unmatched, match.unmatched))
        raise ColumnError(
            f"{extension.key} has no field for {names if pairs else 'any of the columns'}. Its "
            f"fields are {', '.join(field.name for field in extension.fields)}. Use `rename` or "
            "`ignore_columns`."
        )
    if source.header and (match.missing_names or not pairs):
        missing = ", ".join(match.missing_names) or "a field"
        raise ColumnError(f"{extension.key} needs a column for {missing}.")
    member = get_member_field(extension, spec) if spec.member_field else None
    if member and pairs and all(pair.field != member for pair in pairs):
        pairs.append(FieldMapping(None, member))
    return tuple(pairs)


def _match_fields(
    columns: dict[int, str], fields: Sequence[ExtensionField], split_index: int | None
) -> dict[int, ExtensionField]:
    """Return each column's field: by name, or else by a compact name that is unique on both sides.

    The `split_by` column needs no field, so it is sent only to one of exactly its name.
    """
    by_name = {fold_name(field.name): field for field in fields}
    fields_by_compact_name = _group_by_compact_name(fields)
    column_counts = Counter(map(_compact_name, columns.values()))
    matches = {}
    for index, name in columns.items():
        candidates = fields_by_compact_name.get(_compact_name(name), [])
        if field := by_name.get(fold_name(name)):
            matches[index] = field
        elif index != split_index and len(candidates) == column_counts[_compact_name(name)] == 1:
            matches[index] = candidates[0]
    return matches


def _describe_unmatched(column: UnmatchedColumn) -> str:
    closest = " or ".join(field.name for field in column.closest_fields)
    return f"{column.name} (is it {closest}?)" if closest else column.name


def _find_closest_fields(name: str, fields: Sequence[ExtensionField]) -> list[ExtensionField]:
    groups = _group_by_compact_name(fields)
    closest = get_close_matches(_compact_name(name), groups, n=1, cutoff=0.55)
    return groups[closest[0]] if closest else []


def _group_by_compact_name(fields: Sequence[ExtensionField]) -> dict[str, list[ExtensionField]]:
    groups: dict[str, list[ExtensionField]] = {}
    for field in fields:
        groups.setdefault(_compact_name(field.name), []).append(field)
    return groups


def _compact_name(name: str) -> str:
    """Return `name` without case, white space and underscores."""
    return re.sub(r"[\s_]", "", name).casefold()


def list_missing_fields(
    extension: DataExtension, field_mappings: Sequence[FieldMapping], is_update: bool
) -> list[str]:
    """Return the names of the fields that need a column and have none.

    An update may omit a required field, so only Marketing Cloud can validate that for an upsert.
    """
    mapped_fields = {field_mapping.field for field_mapping in field_mappings}
    return [
        field.name
        for field in extension.fields
        if field not in mapped_fields
        and (field.is_key or (field.is_required and not (is_update or field.has_default)))
    ]


def get_member_field(extension: DataExtension, spec: FanoutSpec) -> ExtensionField:
    """Return the field `spec.member_field`. Raise `StandpipeError` unless it can store a flag."""
    for field in extension.fields:
        can_store_false = field.type == "Boolean" or (
            field.type == "Text" and (field.length or 5) >= 5
        )
        if (
            fold_name(field.name) == fold_name(spec.member_field or "")
            and can_store_false
            and not field.is_key
        ):
            return field
    raise StandpipeError(
        f"{extension.key} has no Boolean or Text field named {spec.member_field} that can hold "
        "true and false. Add one, or check `member_field`."
    )


def build_new_fields(source: SpooledRows, spec: FanoutSpec) -> tuple[ExtensionField, ...]:
    """Return the fields for a new data extension. Columns become Text: no type is inferred."""
    columns, keys = _get_sent_columns(source, spec), set(map(fold_name, spec.primary_key))
    key_indices = {
        index
        for index, name in columns.items()
        if keys & {fold_name(name), fold_name(source.header[index])}
    }
    if len(key_indices) < len(keys) or not columns:
        raise SchemaMismatchError("`primary_key` must name columns that the source sends.")
    max_lengths = dict.fromkeys(columns, 0)
    for chunk in source.chunks:
        table = source.read_batch(chunk).table
        for index in columns:
            max_lengths[index] = max(
                max_lengths[index], pc.max(pc.binary_length(table.column(index))).as_py() or 0
            )
    fields = tuple(
        ExtensionField(name, length=_KEY_LENGTH, is_key=True, is_required=True)
        if index in key_indices
        else ExtensionField(
            name, length=_TEXT_LENGTH if max_lengths[index] <= _TEXT_LENGTH else None
        )
        for index, name in columns.items()
    )
    if spec.member_field and fold_name(spec.member_field) not in map(fold_name, columns.values()):
        return (*fields, ExtensionField(spec.member_field, "Boolean"))
    return fields


def find_split_column(source: SpooledRows, spec: FanoutSpec) -> int | None:
    """Return the index of the `split_by` column, or None without that setting or a header."""
    if not (spec.split_by and source.header):
        return None
    if (column_index := source.find_column(spec.split_by)) is None:
        raise SchemaMismatchError(f"`split_by` names {spec.split_by}, but there is no such column.")
    return column_index


def _get_sent_columns(source: SpooledRows, spec: FanoutSpec) -> dict[int, str]:
    """Return the name, after `rename`, of each column that is not ignored, by index."""
    ignored = set(map(fold_name, spec.ignore_columns))
    renamed = {fold_name(old): new for old, new in spec.rename.items()}
    columns = {
        index: renamed.get(fold_name(name), name)
        for index, name in enumerate(source.header)
        if fold_name(name) not in ignored
    }
    names = list(map(fold_name, columns.values()))
    if len(set(names)) < len(names):
        duplicate_name = next(name for name in columns.values() if names.count(fold_name(name)) > 1)
        raise SchemaMismatchError(
            f"Two columns go to the field {duplicate_name}. Remove or rename one."
        )
    return columns
