"""Qualified table names."""

import re
from dataclasses import dataclass, replace
from typing import override

_TABLE_NAME_PATTERN = re.compile(r"(?:([a-z][a-z0-9:.-]*)\.)?(\w{1,200})\.([\w-]{1,200})", re.ASCII)


@dataclass(frozen=True)
class TableName:
    """A table's name, qualified by its dataset and optionally its project."""

    dataset: str
    name: str
    project: str | None = None
    """None for the warehouse's default project."""

    @classmethod
    def parse(cls, text: str) -> TableName:
        """Parse `[PROJECT.]DATASET.TABLE`, or raise `ValueError`."""
        if not (match := _TABLE_NAME_PATTERN.fullmatch(text)):
            raise ValueError("must be DATASET.TABLE, in letters, digits and underscores")
        return cls(match[2], match[3], match[1])

    def with_name(self, name: str) -> TableName:
        """Return the table called `name` in the same dataset."""
        return replace(self, name=name)

    @override
    def __str__(self) -> str:
        return ".".join(filter(None, [self.project, self.dataset, self.name]))
