"""The eight field types: which values each accepts, and the text that it stores for them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import ROUND_HALF_UP, Context, Decimal, InvalidOperation
from typing import Literal

FieldType = Literal[
    "Text", "Number", "Date", "Boolean", "EmailAddress", "Phone", "Decimal", "Locale"
]

# Marketing Cloud does not observe daylight saving time, so this is not America/Chicago.
SERVER_TIME = timezone(timedelta(hours=-6))

INVALID_VALUE = 70000
NULL_NOT_ALLOWED = 70001
TOO_LONG = 70002

_DEFAULT_LENGTHS = {"EmailAddress": 254, "Phone": 50, "Locale": 5, "Decimal": 18}
_BOOLEANS = {
    **dict.fromkeys(["1", "y", "yes", "true"], "True"),
    **dict.fromkeys(["0", "n", "no", "false"], "False"),
}

# Invented: the exact grammars are not published.
_INTEGER = re.compile(r"[+-]?\d{1,38}", re.ASCII)
_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)", re.ASCII)
_EMAIL = re.compile(r'[^\s@,;:<>()\[\]\\"]+@([\w-]+\.)+[\w-]{2,}')
_PHONE = re.compile(r"\+?[ ().-]*(\d[ ().-]*){7,15}", re.ASCII)
_LOCALE = re.compile(r"[A-Za-z]{2}(-[A-Za-z]{2})?")
_ISO_DATE = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?", re.ASCII
)


@dataclass(frozen=True)
class Field:
    """A column of a data extension. For a Decimal, `length` is the precision.

    `default` is stored in a new row that omits the field. For a Date, it may be `Now()`.
    """

    name: str
    type: FieldType = "Text"
    length: int | None = None
    scale: int = 0
    primary_key: bool = False
    required: bool = False
    default: str | None = None

    def __post_init__(self) -> None:
        if self.type not in CONVERTERS:
            raise ValueError(
                f"Field {self.name!r} has the unknown type {self.type!r}. "
                f"Use one of {', '.join(CONVERTERS)}."
            )
        if self.length is None:
            object.__setattr__(self, "length", _DEFAULT_LENGTHS.get(self.type))
        if self.type == "Decimal" and self.scale > (self.length or 0):
            raise ValueError(f"Field {self.name!r} has a scale above its length. Lower the scale.")
        if self.default and self.primary_key:  # Invented: the rule.
            raise ValueError(f"Field {self.name!r} is a primary key. Remove its default.")
        try:
            self.get_stored_default()
        except FieldError as error:
            raise ValueError(f"Field {self.name!r} needs another default. {error}") from None

    @property
    def nullable(self) -> bool:
        """Whether the field may be empty."""
        return not (self.required or self.primary_key)

    def get_stored_default(self) -> str:
        """Return the text that the default stores at this moment, or "" if there is none."""
        if not self.default:
            return ""
        if self.type == "Date" and self.default.lower() == "now()":
            return _convert_date(self, datetime.now(SERVER_TIME).isoformat())
        return CONVERTERS[self.type](self, self.default)


class FieldError(Exception):
    """A value is invalid for its field.

    Invented: only the null error is known from an asynchronous result. The messages for length,
    email and phone are those of the synchronous API, and the others imitate them.
    """

    def __init__(self, field: Field, code: int, problem: str) -> None:
        super().__init__(f"The value for column [{field.name}] {problem}")
        self.code = code


def _check_length(field: Field, text: str) -> None:
    if field.length is None:
        return
    # Invented: length is in UTF-16 units, as in SQL Server, so an emoji counts twice.
    unit_count = (
        len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2
    )
    if unit_count > field.length:
        raise FieldError(field, TOO_LONG, "exceeds the column's maximum length.")


def _convert_text(field: Field, text: str) -> str:
    _check_length(field, text)
    return text


def _convert_number(field: Field, text: str) -> str:
    if _INTEGER.fullmatch(text) and -(2**31) <= (number := int(text)) < 2**31:
        return str(number)
    raise FieldError(field, INVALID_VALUE, "is not a valid number.")


def _convert_boolean(field: Field, text: str) -> str:
    if stored := _BOOLEANS.get(text.lower()):
        return stored
    raise FieldError(field, INVALID_VALUE, "is not a valid boolean.")


def _convert_email(field: Field, text: str) -> str:
    _check_length(field, text)
    if _EMAIL.fullmatch(text):
        return text
    raise FieldError(
        field, INVALID_VALUE, "is not a valid email address. Parse error [InvalidEmailAddress]"
    )


def _convert_phone(field: Field, text: str) -> str:
    _check_length(field, text)
    if _PHONE.fullmatch(text):
        return text
    raise FieldError(
        field,
        INVALID_VALUE,
        "is not a valid phone number. Parse error [ExactTarget.Core.Validation.ValidationResult[]]",
    )


def _convert_locale(field: Field, text: str) -> str:
    if _LOCALE.fullmatch(text):
        return text
    raise FieldError(field, INVALID_VALUE, "is not a valid locale.")


def _convert_decimal(field: Field, text: str) -> str:
    if not _DECIMAL.fullmatch(text):
        raise FieldError(field, INVALID_VALUE, "is not a valid decimal.")
    # Invented: digits beyond the scale are rounded silently, as in SQL Server.
    context = Context(field.length, ROUND_HALF_UP)
    try:
        number = context.quantize(Decimal(text), Decimal(f"1e-{field.scale}"))
    except InvalidOperation:
        raise FieldError(field, INVALID_VALUE, "exceeds the column's precision.") from None
    return f"{number or abs(number):f}"  # SQL Server has no negative zero


def _convert_date(field: Field, text: str) -> str:
    try:
        parsed = _parse_date(text)
    except ValueError, OverflowError:
        raise FieldError(field, INVALID_VALUE, "is not a valid date.") from None
    if parsed.year < 1753:  # the minimum of SQL Server's datetime
        raise FieldError(field, INVALID_VALUE, "is outside the range of dates.")
    hour = parsed.hour
    return (
        f"{parsed.month}/{parsed.day}/{parsed.year} "
        f"{hour % 12 or 12}:{parsed.minute:02}:{parsed.second:02} {'AM' if hour < 12 else 'PM'}"
    )


def _parse_date(text: str) -> datetime:
    if not _ISO_DATE.fullmatch(text):
        return datetime.strptime(text, "%m/%d/%Y %I:%M:%S %p" if " " in text else "%m/%d/%Y")
    timestamp = datetime.fromisoformat(text)
    # Invented: an offset is converted to server time, which is documented only for SOAP.
    return timestamp.astimezone(SERVER_TIME) if timestamp.tzinfo else timestamp


CONVERTERS: dict[FieldType, Callable[[Field, str], str]] = {
    "Text": _convert_text,
    "Number": _convert_number,
    "Date": _convert_date,
    "Boolean": _convert_boolean,
    "EmailAddress": _convert_email,
    "Phone": _convert_phone,
    "Decimal": _convert_decimal,
    "Locale": _convert_locale,
}
