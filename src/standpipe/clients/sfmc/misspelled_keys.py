"""Detect misspelled keys in a unit's credentials, where other unknown keys are ignored."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches

_MID_SYNONYM = re.compile(
    r"(account|bu|businessunit|unit|mc|sfmc)?(mid|memberid)|(bu|businessunit|unit)(id)?"
    r"|(mc|sfmc)accountid"
)
_MIN_SIMILARITY = 0.8


def find_misspelled_keys(
    values: Mapping[str, object], field_names: Collection[str]
) -> dict[str, str]:
    """Return the intended field for each unknown key whose value would otherwise be lost.

    Such a key resembles a field that is not set, or gives a MID other than `account_id`.
    """
    fields = {_normalize_key(name): name for name in field_names}
    misspelled = {}
    for key, value in values.items():
        if key in field_names or value in (None, ""):
            continue
        normalized, is_mid = _normalize_key(key), str(value).strip().isdecimal()
        if is_mid and _MID_SYNONYM.fullmatch(normalized):
            field = "account_id"
        elif matches := get_close_matches(normalized, fields, 1, _MIN_SIMILARITY):
            field = fields[matches[0]]
        else:
            continue
        is_other_mid = field == "account_id" and is_mid and str(value) != str(values.get(field))
        if values.get(field) is None or is_other_mid:
            misspelled[key] = field
    return misspelled


def _normalize_key(key: str) -> str:
    return re.sub(r"[\W_]", "", key.lower())
