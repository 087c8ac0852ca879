"""Dates with month names in other languages, translated to English with Babel's CLDR data."""

import re
import unicodedata
from functools import cache
from typing import Final, NamedTuple

lazy import babel

ENGLISH_MONTHS: Final = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_LETTER: Final = r"[^\W\d_]"
_WORD: Final = re.compile(f"{_LETTER}+")
_ORDINAL_SUFFIXES: Final = {"er", "e", "º", "st", "nd", "rd", "th"}


class _LocaleVocabulary(NamedTuple):
    english_months: dict[str, str]
    """The English name for each lowercase form of a month name in the locale."""
    month_pattern: re.Pattern[str]
    filler_words: set[str]
    """Weekdays, and the literals of the locale's date patterns, such as `de` in Spanish."""


def normalize_locale(name: str) -> str:
    """Return the identifier of the locale `name`. Raises `ValueError` if Babel has none."""
    try:
        return str(babel.Locale.parse(name.replace("-", "_")))
    except babel.UnknownLocaleError, ValueError:
        raise ValueError(f"{name} is not a locale; try fr, de or pt_BR") from None


def translate_month(text: str, locale: str, abbreviate: bool) -> str:
    """Return `text` with its month name in English, for strptime's `%b` or `%B`."""
    if not (parts := _split_at_month(text, locale)):
        return text
    before, month, after = parts
    return before + (month[:3] if abbreviate else month) + after


def translate_date(text: str, locale: str) -> str:
    """Return a day as `2 january 2026` and a month as `january 2026`, or else `text`."""
    if not (parts := _split_at_month(text, locale)):
        return text
    before, month, after = parts
    remainder = f"{before} {after}"
    if not set(_WORD.findall(remainder)) <= _load_vocabulary(locale).filler_words:
        return text
    numbers = sorted(re.findall(r"\d+", remainder), key=len)
    return " ".join([*numbers[:-1], month, *numbers[-1:]])


def _split_at_month(text: str, locale: str) -> tuple[str, str, str] | None:
    """Split at the last month name, because a weekday before it may have the same text (`mar`)."""
    vocabulary, text = _load_vocabulary(locale), unicodedata.normalize("NFC", text.lower())
    if not (matches := list(vocabulary.month_pattern.finditer(text))):
        return None
    match = matches[-1]
    return text[: match.start()], vocabulary.english_months[match[1]], text[match.end() :]


@cache
def _load_vocabulary(locale: str) -> _LocaleVocabulary:
    locale_data = babel.Locale.parse(locale)
    months, filler_words = {}, set(_ORDINAL_SUFFIXES)
    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            for number, name in locale_data.months[context][width].items():
                months[" ".join(name.lower().split()).rstrip(".")] = ENGLISH_MONTHS[number - 1]
            for name in locale_data.days[context][width].values():
                filler_words.update(_WORD.findall(name.lower()))
    for pattern in locale_data.date_formats.values():
        filler_words.update(_WORD.findall(re.sub(r"%\(\w+\)s", " ", pattern.format).lower()))
    months = {_remove_accents(name): month for name, month in months.items()} | months
    alternatives = "|".join(
        (r"(?<!\d)" if name[0].isdigit() else f"(?<!{_LETTER})") + re.escape(name)
        for name in sorted(months, key=len, reverse=True)
    )
    return _LocaleVocabulary(months, re.compile(rf"({alternatives})(?!{_LETTER})\.?"), filler_words)


def _remove_accents(name: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name))
