from dataclasses import dataclass
from typing import Annotated, ClassVar

import pytest
from pydantic import BaseModel, Field

from standpipe.errors import StandpipeError
from standpipe.state.records import DamagedRecordError, Record, compute_fingerprint, format_settings


class Note(Record):
    words: str


@dataclass
class Position:
    line_number: Annotated[int, Field(alias="line")] = 0


class Author(BaseModel):
    name: str = ""


class Comment(Record):
    latest_format: ClassVar[int] = 2

    row_count: int = Field(default=0, alias="rows")
    position: Position | None = None
    author: Author | None = None


def test_load_all_rereads_records_changed_after_listing(root):
    for name in "abc":
        Note(words=name).save(root / f"{name}.json")
    listed = root.list_files()
    Note(words="newer").save(root / "a.json")
    (root / "b.json").delete()
    assert [note.words for note in Note.load_all(listed)] == ["newer", "c"]


def test_record_is_stored_under_aliases():
    comment = Comment(row_count=3, position=Position(line_number=7))
    assert comment.dump_json() == '{"format":1,"rows":3,"position":{"line":7}}'
    assert Comment.parse(comment.dump_json(), "origin") == comment


@pytest.mark.parametrize(
    "entry",
    ['"count":3', '"row_count":3', '"position":{"line_number":7}', '"author":{"email":"a"}'],
)
def test_parse_rejects_unknown_keys_at_any_depth(entry):
    with pytest.raises(DamagedRecordError, match="origin"):
        Comment.parse(f'{{"format":1,{entry}}}', "origin")


def test_parse_reports_a_newer_format_before_its_unknown_keys():
    with pytest.raises(StandpipeError, match="newer Standpipe"):
        Comment.parse('{"format":3,"added":1}', "origin")


def test_copy_with_rejects_unknown_fields():
    with pytest.raises(TypeError, match="no field rows"):
        Comment().copy_with(rows=3)


@pytest.mark.parametrize("value", [Position(), Author(), ["a"], ("a",), {"a": 1}, 1.5, b"a"])
def test_fingerprint_rejects_values_without_a_stored_text_form(value):
    with pytest.raises(TypeError, match=type(value).__name__):
        compute_fingerprint("a", value)


def test_format_settings_includes_an_added_setting_only_once_it_is_changed():
    class Settings(BaseModel):
        added: bool = False
        second: int = 2
        first: float = 1

    def format_all(**values):
        return format_settings(Settings(**values), ["first", "second"], Settings.model_fields)

    assert format_all() == format_all(added=False) == '{"first":1.0,"second":2}'
    assert format_all(added=True, second=3) == '{"first":1.0,"second":3,"added":true}'
