"""The user's settings for reading a file, and the size limits that apply to every file."""

import codecs
import re
from collections.abc import Iterable
from typing import Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, field_validator

from standpipe.tabular.month_names import normalize_locale

MAX_COLUMNS: Final = 5_000
MAX_WORKBOOK_PART_BYTES: Final = 10_000_000
MAX_BATCH_CELLS: Final = 2_000_000
MAX_DEPTH: Final = 100
MAX_ROW_BYTES: Final = 16_000_000
MAX_SHARED_TEXT_BYTES: Final = 200_000_000
DELIMITERS: Final = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|"}


class ReadSettings(BaseModel):
    """The settings that resolve ambiguities in a file, and limit its uncompressed size."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True
    )

    encoding: str = Field("utf-8", description="The text encoding, such as cp1252 or utf-16.")
    delimiter: Literal["comma", "semicolon", "tab", "pipe"] | None = Field(
        None, description="The column delimiter. Detected from the file by default."
    )
    header_line: int | None = Field(
        None, ge=1, description="The header's line number. Detected from the file by default."
    )
    date_format: str | None = Field(
        None, description="The strptime pattern for ambiguous dates, such as %d/%m/%Y."
    )
    locale: str | None = Field(
        None, description="The language of month names other than English, such as fr or pt_BR."
    )
    decimal_mark: Literal["point", "comma"] | None = Field(
        None, description="The decimal separator for ambiguous numbers."
    )
    hidden_rows: Literal["include", "skip"] | None = Field(
        None, description="How to read hidden or filtered rows. Required if a sheet has any."
    )
    sheet: str | None = Field(None, description="The sheet to read, if a workbook has several.")
    max_unpacked_gb: float = Field(
        200, gt=0, description="Refuse a file that unpacks to more than this many gigabytes."
    )

    _expected_names: tuple[str, ...] = PrivateAttr(())

    @property
    def expected_names(self) -> tuple[str, ...]:
        """The destination's column names, which identify the header. They are not a setting."""
        return self._expected_names

    def with_expected_names(self, names: Iterable[str]) -> Self:
        """Return a copy whose `expected_names` are `names`."""
        copy = self.model_copy()
        copy._expected_names = tuple(names)
        return copy

    @property
    def decimal_separator(self) -> str:
        """The separator for JSON and xlsx numbers, so that they parse like the text cells."""
        return "," if self.decimal_mark == "comma" else "."

    @property
    def max_unpacked_bytes(self) -> int:
        """`max_unpacked_gb` in bytes."""
        return int(self.max_unpacked_gb * 1e9)

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError(f"{name} is not a text encoding; try utf-8 or cp1252") from None
        return codecs.lookup(name).name

    @field_validator("delimiter", "decimal_mark", mode="before")
    @classmethod
    def _convert_symbol_to_name(cls, value: object) -> object:
        names = {symbol: name for name, symbol in DELIMITERS.items()} | {".": "point", "\\t": "tab"}
        return names.get(value, value) if isinstance(value, str) else value

    @field_validator("date_format")
    @classmethod
    def _check_year_directive(cls, pattern: str | None) -> str | None:
        if pattern is not None and "%y" not in pattern.lower():
            raise ValueError("must be a strptime pattern with a year, such as %d/%m/%Y")
        return pattern

    @field_validator("date_format")
    @classmethod
    def _check_hour_directives(cls, pattern: str | None) -> str | None:
        """Reject the patterns with which strptime silently reads a time 12 hours off."""
        directives = set(re.findall(r"%[-_0^#EO]?(.)", pattern or ""))
        has_am_pm = bool(directives & set("pP"))
        if has_am_pm and directives & set("HkRTX"):
            raise ValueError("has a 24-hour directive (%H), which ignores %p; use %I for the hour")
        if not has_am_pm and directives & set("Il"):
            raise ValueError("has %I without %p; add %p for AM and PM, or use %H for hours to 23")
        return pattern

    @field_validator("locale")
    @classmethod
    def _normalize_locale(cls, name: str | None) -> str | None:
        return None if name is None else normalize_locale(name)
