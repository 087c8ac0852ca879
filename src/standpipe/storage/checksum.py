"""CRC32C, the only checksum that both GCS and S3 store for a whole object."""

import base64
from pathlib import Path
from typing import Self

from awscrt.checksums import crc32c

from standpipe.errors import StandpipeError
from standpipe.storage.base import BLOCK_BYTES, File


class Crc32c:
    """An incremental CRC32C checksum."""

    def __init__(self, data: bytes = b"") -> None:
        self._value = 0
        self.update(data)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Compute the checksum of the local file `path`."""
        checksum = cls()
        with path.open("rb") as stream:
            while block := stream.read(BLOCK_BYTES):
                checksum.update(block)
        return checksum

    def verify(self, expected: str | None, file: File) -> None:
        """Raise `StandpipeError` if this checksum of `file` differs from `expected`.

        `expected` is None if the storage has no checksum, and then nothing is verified.
        """
        if expected not in {None, self.base64_digest}:
            raise StandpipeError(
                f"{file.location} was damaged in transit: its CRC32C differs. Run again."
            )

    def update(self, data: bytes) -> None:
        """Add `data` to the checksum."""
        self._value = crc32c(data, self._value)

    @property
    def base64_digest(self) -> str:
        """The checksum in big-endian base64, as GCS and S3 format it."""
        return base64.b64encode(self._value.to_bytes(4, "big")).decode()
