"""The simulated account: its business units, their credentials and their data extensions."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from standpipe.sandbox.data_extension import SimulatedDataExtension
from standpipe.sandbox.fields import Field

ENTERPRISE_MID = 500_000_000


@dataclass(frozen=True)
class DataFolder:
    """A data extension folder in Marketing Cloud. The root has `parent_id` 0."""

    id: int
    name: str
    parent_id: int


FileOpener = Callable[[str], IO[bytes]]
"""Opens a File Location's file by its name, or raises `OSError`."""


class SimulatedUnit:
    """A business unit, with installed packages that are enabled for it alone."""

    def __init__(self, name: str, mid: int, tenant: SimulatedTenant) -> None:
        self.name = name
        self.mid = mid
        self.client_id = secrets.token_hex(12)
        self.client_secret = secrets.token_hex(12)
        self.data_extensions: dict[str, SimulatedDataExtension] = {}
        self.file_locations: dict[str, FileOpener] = {}
        # Invented: the ids, and a subfolder that exposes a client that uses the first one listed.
        self.root_folder = DataFolder((mid - ENTERPRISE_MID) * 1000, "Data Extensions", 0)
        self.folders = (
            DataFolder(self.root_folder.id + 1, "Tests & Drafts", self.root_folder.id),
            self.root_folder,
        )
        self._extensions_by_id: dict[str, SimulatedDataExtension] = {}
        self._added_packages: dict[str, str] = {}
        self._tenant = tenant

    @property
    def credentials(self) -> dict[str, str | int]:
        """The content of this unit's `UNIT.json`."""
        return {
            "client_id": self.client_id,
            "client_secret": self.client_secret,
            "base_url": self._tenant.subdomain,
            "account_id": self.mid,
            "auth_url": self._tenant.url,
        }

    def add_package(self) -> dict[str, str | int]:
        """Install another package for the same MID, and return its credentials."""
        client_id, client_secret = secrets.token_hex(12), secrets.token_hex(12)
        self._added_packages[client_id] = client_secret
        return {**self.credentials, "client_id": client_id, "client_secret": client_secret}

    def find_secret(self, client_id: str) -> str | None:
        """Return the secret of the package `client_id`, or None if this unit lacks it."""
        if client_id == self.client_id:
            return self.client_secret
        return self._added_packages.get(client_id)

    def add_data_extension(
        self,
        key: str,
        fields: Sequence[Field],
        *,
        name: str | None = None,
        folder_id: int | None = None,
    ) -> SimulatedDataExtension:
        """Create an empty data extension, by default named as its key and in the root folder."""
        if key in self.data_extensions:
            raise ValueError(f"{self.name} already has a data extension {key!r}. Use another key.")
        extension = SimulatedDataExtension(
            key,
            fields,
            name or key,
            folder_id or self.root_folder.id,
            self._tenant.process_due_requests,
        )
        self.data_extensions[key] = self._extensions_by_id[extension.id] = extension
        return extension

    def add_file_location(self, key: str, directory: Path) -> dict[str, str]:
        """Let imports read from `directory`. Return `file_location` for `UNIT.json`."""
        directory.mkdir(parents=True, exist_ok=True)
        self.file_locations[key] = lambda name: (directory / name).open("rb")
        return {"key": key, "url": str(directory.resolve())}

    def remove_data_extension(self, key: str) -> None:
        """Delete a data extension. Requests that are still queued for it end as `Error`."""
        if key not in self.data_extensions:
            raise ValueError(f"{self.name} has no data extension {key!r}. Check the key.")
        self._tenant.process_due_requests()
        extension = self.data_extensions.pop(key)
        del self._extensions_by_id[extension.id]
        extension.removed = True

    def find_by_id(self, guid: str) -> SimulatedDataExtension | None:
        """Return the data extension with the id `guid`, ignoring case, or None."""
        return self._extensions_by_id.get(guid.lower())


class SimulatedTenant:
    """The business units that share one subdomain."""

    def __init__(self, url: str, process_due_requests: Callable[[], None]) -> None:
        self.url = url
        self.process_due_requests = process_due_requests
        self.subdomain = "mc" + secrets.token_hex(13)
        self._units: dict[str, SimulatedUnit] = {}

    def add_unit(self, name: str) -> SimulatedUnit:
        """Create a business unit with the next MID. Raise `ValueError` if `name` is taken."""
        if name in self._units:
            raise ValueError(f"The business unit {name!r} already exists. Use another name.")
        unit = SimulatedUnit(name, ENTERPRISE_MID + len(self._units) + 1, self)
        self._units[name] = unit
        return unit

    def find_by_client_id(self, client_id: str) -> SimulatedUnit | None:
        """Return the unit that has the package `client_id`, or None."""
        units = list(self._units.values())  # another thread may be adding one
        return next((unit for unit in units if unit.find_secret(client_id) is not None), None)
