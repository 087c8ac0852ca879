"""The retention periods of files in the state store that contain rows."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Final, Literal

from pydantic import BaseModel, Field

from standpipe.storage.base import File, Location

RetentionCategory = Literal["archive", "rejects", "quarantine"]
RetentionDays = Annotated[int, Field(ge=1, le=36_500)] | Literal["forever"]

DEFAULT_RETENTION_DAYS: Final[dict[RetentionCategory, RetentionDays]] = {
    "archive": "forever",
    "rejects": 30,
    "quarantine": 30,
}


class RetentionSettings(BaseModel):
    """The `retain_days` setting, as a mixin for specs."""

    retain_days: dict[RetentionCategory, RetentionDays] = Field(
        {},
        description="The retention period, in days or `forever`, of archive (default forever), "
        "rejects (30) and quarantine (30). Each run deletes its target's expired files.",
    )

    def get_retention_period(self, category: RetentionCategory) -> timedelta | None:
        """Return the retention period of `category`, or None if its files are kept forever."""
        days = (DEFAULT_RETENTION_DAYS | self.retain_days)[category]
        return None if days == "forever" else timedelta(days)

    def delete_expired(
        self,
        category: RetentionCategory,
        directory: Location,
        is_deletable: Callable[[File], bool] = lambda _: True,
    ) -> list[File]:
        """Delete and return the expired files under `directory` that pass `is_deletable`."""
        if not (retention_period := self.get_retention_period(category)):
            return []
        expired_files = [
            file
            for file in directory.list_files()
            if file.modified < datetime.now(UTC) - retention_period and is_deletable(file)
        ]
        directory.writable_storage.delete_files(file.location.key for file in expired_files)
        return expired_files
