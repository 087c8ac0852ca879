"""Convert a column to its field's type, and give a reason for each cell that cannot be sent.

A cell is rejected only if Marketing Cloud is known to reject it, or may read it as another key.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from standpipe.clients.sfmc.data_extensions import ExtensionField
from standpipe.fanout.spec import FanoutSpec, SendSettings
from standpipe.tabular import dates, numbers
from standpipe.tabular.batch import MISSING_VALUE, AmbiguousValueError
from standpipe.tabular.date_order import ColumnDateOrder
from standpipe.tabular.dates import DateNotation
from standpipe.tabular.identifiers import clean_identifiers
from standpipe.tabular.rounded_numbers import (
    ROUNDED_REASON,
    find_exponent_forms,
    find_rounded_integers,
    is_identifier_name,
)
from standpipe.tabular.text import get_value_bytes, get_value_offsets

# Marketing Cloud does not observe daylight saving time, so this is not America/Chicago.
SERVER_TIME = timezone(timedelta(hours=-6))
_MIN_DATE, _MAX_DATE = datetime(1753, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 997_000)
_FORMAT_1_EMAIL = r"^[^@\s]+@[^@\s]+\.[^@\s]+$"
_LOCAL_PART = r'[^@\s\x{a0}<>()\[\],;:"\\]+'
_DOMAIN_LABEL = r"[\w\x{a1}-\x{10ffff}-]+"
_EMAIL = rf"^{_LOCAL_PART}@{_DOMAIN_LABEL}(?:\.{_DOMAIN_LABEL})+$"


@dataclass(frozen=True)
class ValidatedColumn:
    """A column's converted values. Each array in `reasons` is null where a cell passes a check."""

    values: pa.Array
    """Null where a cell is empty, omitted or invalid."""
    omitted: pa.Array | None
    """A mask of the cells that are not sent, so that their field keeps its value."""
    reasons: list[pa.Array]
    defaulted: pa.Array | None = None
    """A mask of the empty cells that use their required field's default. Their value is ""."""

    def omit_defaulted(self) -> ValidatedColumn:
        """Return the column with its defaulted cells omitted."""
        if self.defaulted is None:
            return self
        mask = self.defaulted if self.omitted is None else pc.or_(self.omitted, self.defaulted)
        return ValidatedColumn(self.values, mask, self.reasons)


def validate_column(
    text: pa.Array,
    field: ExtensionField,
    settings: SendSettings,
    delimiter: str,
    date_order: ColumnDateOrder | None = None,
) -> ValidatedColumn:
    """Validate the cells of `text`, and convert them to the form in which `field` is sent.

    Raises:
        AmbiguousValueError: If a spreadsheet has rounded a key in mirror mode.
    """
    omitted = None
    lengths = np.diff(get_value_offsets(text))
    if len(text) - np.count_nonzero(lengths) > text.null_count:
        omitted = pc.equal(text, MISSING_VALUE).fill_null(False)
        text = pc.if_else(omitted, None, text)
    if field.is_key or field.type != "Text":
        text = clean_identifiers(text)

    values, reasons = text, []
    if (is_rounded := _find_rounded(text, field)) is not None:
        if field.is_key and isinstance(settings, FanoutSpec) and settings.mode == "mirror":
            raise AmbiguousValueError(
                pc.index(is_rounded, True).as_py(),
                f"it {ROUNDED_REASON}. A mirror would remove the member that it stands for.",
            )
        values = pc.if_else(is_rounded, None, text)
        reasons.append(pc.if_else(is_rounded, f"{field.name} {ROUNDED_REASON}", None))
    if (
        field.is_key
        and field.type == "Text"
        and get_value_bytes(text).min(initial=255) <= ord("\r")
    ):
        has_line_break = pc.match_substring_regex(text, "[\r\n]").fill_null(False)
        reason = f"{field.name} has a line break, as if stray quotes had joined several rows"
        reasons.append(pc.if_else(has_line_break, reason, None))
    if field.type == "Date":
        date_notation = DateNotation(settings.date_format, settings.locale, date_order)
        values = _convert_date(text, date_notation)
        if values.null_count > text.null_count:
            reason = f"{field.name} is not a date from 1753 to 9999"
            unparsed = pc.if_else(values.is_null(), text, None)
            reasons.append(dates.explain_invalid_dates(unparsed, reason, date_notation))
    elif converter := _CONVERTERS.get(field.type):
        values = converter[0](
            values, field, numbers.NumberNotation(settings.decimal_mark, delimiter)
        )
        if values.null_count > text.null_count:
            reason = f"{field.name} is not {converter[1]}"
            reasons.append(pc.if_else(pc.and_(values.is_null(), text.is_valid()), reason, None))
    if field.length and field.type in TEXT_TYPES and lengths.max(initial=0) > field.length:
        is_too_long = pc.greater(pc.utf8_length(text), field.length).fill_null(False)
        reason = f"{field.name} is longer than {field.length} characters"
        reasons.append(pc.if_else(is_too_long, reason, None))

    if text.null_count:
        is_empty = text.is_null()
        if field.is_key:
            reasons.append(pc.if_else(is_empty, f"{field.name}, the key, is empty", None))
        elif settings.empty == "keep":
            omitted = is_empty
        elif field.is_required:
            is_empty = is_empty if omitted is None else pc.and_not(is_empty, omitted)
            if field.has_default and not is_always_imported(settings):
                return ValidatedColumn(pc.if_else(is_empty, "", values), omitted, reasons, is_empty)
            reason = f"{field.name} is required, but empty"
            if field.has_default:
                reason += ", and an import cannot leave it to its default"
            reasons.append(pc.if_else(is_empty, reason, None))
    return ValidatedColumn(values, omitted, reasons)


def differs_from_format_1(text: pa.Array, column: ValidatedColumn, field: ExtensionField) -> bool:
    """Return whether validation shortened or rejected a cell that format 1 sent unchanged.

    Such a cell moves the request boundaries, so an older checkpoint must not be resumed.
    """
    if field.type == "Date":
        return False
    if field.type == "Text" and not field.is_key:
        return _find_rounded(text, field) is not None
    if (
        not column.reasons
        and len(get_value_bytes(column.values)) == len(get_value_bytes(text))
        and field.type in TEXT_TYPES
    ):
        return False
    old_text = text if field.type == "Text" else pc.utf8_trim_whitespace(text)
    if len(get_value_bytes(clean_identifiers(old_text))) < len(get_value_bytes(old_text)):
        return True
    if not column.reasons:
        return False
    rejected = old_text.filter(column.values.is_null())
    if field.type == "EmailAddress":
        return bool(pc.match_substring_regex(rejected, _FORMAT_1_EMAIL).true_count)
    return _find_rounded(rejected, field) is not None


def is_always_imported(settings: SendSettings) -> bool:
    """Return whether `settings` allow only the import route, which has a cell for each field."""
    return isinstance(settings, FanoutSpec) and (
        settings.route == "import" or settings.mode == "overwrite"
    )


def _find_rounded(text: pa.Array, field: ExtensionField) -> pa.Array | None:
    """Return a mask of the keys, phone numbers and integers that a spreadsheet has rounded."""
    is_identifier = field.is_key or is_identifier_name(field.name)
    if field.type == "Phone" or (field.type == "Text" and is_identifier):
        return find_exponent_forms(text)
    if field.type == "Number" or (field.type == "Decimal" and (field.is_key or field.scale == 0)):
        return find_rounded_integers(text)
    return None


def _convert_number(
    text: pa.Array, field: ExtensionField, notation: numbers.NumberNotation
) -> pa.Array:
    values = numbers.parse_integers(text, notation)
    is_valid = pc.and_(pc.greater_equal(values, -(2**31)), pc.less(values, 2**31))
    return pc.if_else(is_valid, values, None).cast(pa.string())


def _convert_decimal(
    text: pa.Array, field: ExtensionField, notation: numbers.NumberNotation
) -> pa.Array:
    """Return the decimals that fit `field`, and null for the others.

    A key must also fit the scale: Marketing Cloud may round excess digits, and so merge two keys.
    """
    values = numbers.expand_exponents(numbers.normalize_numbers(text, notation))
    integer_digits = max((field.length or 38) - (field.scale or 0), 0)
    fraction_pattern = (
        rf"\d{{0,{field.scale}}}0*" if field.is_key and field.scale is not None else r"\d+"
    )
    is_valid = pc.match_substring_regex(
        values, rf"^-?0*\d{{0,{integer_digits}}}(\.{fraction_pattern})?$"
    )
    return pc.if_else(pc.and_(is_valid, pc.not_equal(values, "-")), values, None)


def _convert_boolean(text: pa.Array, *_: object) -> pa.Array:
    encoded = pc.dictionary_encode(text)
    return numbers.parse_booleans(encoded.dictionary).cast(pa.string()).take(encoded.indices)


def _convert_email(text: pa.Array, *_: object) -> pa.Array:
    is_valid = pc.match_substring_regex(text, _EMAIL)
    return pc.if_else(is_valid, text, None) if is_valid.false_count else text


def _convert_date(text: pa.Array, notation: DateNotation) -> pa.Array:
    """Format dates in server time without an offset, which Marketing Cloud may not convert."""
    times = pc.dictionary_encode(dates.parse_timestamps(text, notation, SERVER_TIME))
    distinct_times = times.dictionary
    is_valid = pc.and_(
        pc.greater_equal(distinct_times, _MIN_DATE), pc.less_equal(distinct_times, _MAX_DATE)
    )
    formatted = (
        pc.if_else(is_valid, distinct_times, None)
        .cast(pa.timestamp("ms"), safe=False)
        .cast(pa.string())
    )
    iso = pc.replace_substring(pc.binary_replace_slice(formatted, 10, 11, "T"), ".000", "")
    return iso.take(times.indices)


TEXT_TYPES = {"Text", "EmailAddress", "Phone", "Locale"}
_CONVERTERS: dict[str, tuple[Callable[..., pa.Array], str]] = {
    "Number": (_convert_number, "a whole number of at most 32 bits"),
    "Decimal": (_convert_decimal, "a number that fits its field"),
    "Boolean": (_convert_boolean, "true or false"),
    "EmailAddress": (_convert_email, "an e-mail address"),
}
