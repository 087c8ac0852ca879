"""The business units of a run: their credentials, sessions and account verification."""

import re
import threading
from collections import Counter, defaultdict
from fnmatch import fnmatchcase
from functools import partial
from typing import Self

from pydantic import ValidationError

from standpipe.clients.sfmc.api import ApiClient
from standpipe.clients.sfmc.credentials import UnitCredentials
from standpipe.clients.sfmc.data_extensions import fetch_mid
from standpipe.clients.sfmc.session import UnitSession
from standpipe.clients.sfmc.tenant import TenantPool
from standpipe.errors import (
    ConfigError,
    StandpipeError,
    UnknownTargetError,
    format_validation_error,
)
from standpipe.fanout.spec import UNIT_NAME_PATTERN, FanoutSpec
from standpipe.fanout.targets import FanoutTarget
from standpipe.runtime.connections import Connections
from standpipe.runtime.executor import Executor
from standpipe.state.records import compute_fingerprint
from standpipe.storage.base import File

MAX_PARALLEL_TARGETS = 32
_MAX_CONFIG_BYTES = 1 << 16


class UnitRegistry:
    """The configured business units, with credentials that are read again for each run.

    An error in one unit is stored and raised only when that unit is used.
    """

    def __init__(self, spec: FanoutSpec, connections: Connections, executor: Executor) -> None:
        self.connections, self._executor = connections, executor
        self._tenants: dict[str, TenantPool] = {}
        self._sessions: dict[str, UnitSession] = {}
        self._errors: dict[str, str] = {}
        self.accounts: dict[str, str] = {}
        """The fingerprint of each authenticated unit's tenant and MID, by its casefolded name."""
        self._mid_call_counts: Counter[str] = Counter()
        self._reported_call_counts: Counter[str] = Counter()
        self._call_count_lock = threading.Lock()
        files = _find_config_files(spec, connections)
        self.names = sorted({*files, *connections.units})
        if not self.names:
            raise ConfigError(
                f"There is no UNIT.json in {spec.config}. To test, start `standpipe sandbox`."
                if spec.config
                else "Give `config`, a directory with a UNIT.json for each unit. In a flow, "
                "`unit_blocks` can name Blocks instead."
            )
        if len({name.casefold() for name in self.names}) < len(files) + len(connections.units):
            raise ConfigError("A business unit is defined twice, perhaps in another letter case.")
        self.resolve_targets(
            spec.to
        )  # an inbox only filters by `to`, so it would not notice a typo
        file_credentials = executor.run_parallel(
            [partial(self._load_credentials, *item) for item in files.items()], MAX_PARALLEL_TARGETS
        )
        all_units = [*connections.units.items(), *zip(files, file_credentials, strict=True)]
        valid_units = {name: credentials for name, credentials in all_units if credentials}
        for subdomain in {credentials.base_url for credentials in valid_units.values()}:
            calls_per_minute = min(
                credentials.calls_per_minute
                for credentials in valid_units.values()
                if credentials.base_url == subdomain
            )
            timeout_seconds = 60 * spec.wait_minutes
            self._tenants[subdomain] = TenantPool(executor.stop, calls_per_minute, timeout_seconds)
        for name, credentials in valid_units.items():
            self._sessions[name] = UnitSession(
                name, credentials, self._tenants[credentials.base_url]
            )
        self._reject_duplicate_accounts(
            {
                name: session.credentials.account_id or session.credentials.client_id
                for name, session in self._sessions.items()
            }
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for tenant in self._tenants.values():
            tenant.close()

    def find_name(self, name: str) -> str | None:
        """Return the configured spelling of the unit `name`, ignoring case, or None."""
        return next((unit for unit in self.names if unit.casefold() == name.casefold()), None)

    def resolve_targets(self, patterns: list[str]) -> list[FanoutTarget]:
        """Expand the unit part of each UNIT/KEY pattern, and return the distinct targets.

        Raises:
            ConfigError: If a pattern matches no unit.
        """
        targets: dict[str, FanoutTarget] = {}
        for pattern in patterns:
            unit, _, key = pattern.partition("/")
            names = [name for name in self.names if fnmatchcase(name.casefold(), unit.casefold())]
            if not names:
                raise ConfigError(
                    f"No unit matches {unit} in `to`. The units are {', '.join(self.names)}."
                )
            for name in names:
                targets.setdefault(f"{name}/{key}".casefold(), FanoutTarget(name, key))
        return list(targets.values())

    def authenticate(self, targets: list[FanoutTarget]) -> None:
        """Authenticate the units of `targets` in parallel, and verify their MIDs.

        All authenticate before any row is sent, so that two units with one MID are both stopped.
        """
        names = sorted(
            {target.unit for target in targets} & self._sessions.keys() - self._errors.keys()
        )
        mids = self._executor.run_parallel(
            [partial(self._verify_mid, name) for name in names], MAX_PARALLEL_TARGETS
        )
        self._reject_duplicate_accounts(
            {name: mid for name, mid in zip(names, mids, strict=True) if mid}
        )
        for name, mid in zip(names, mids, strict=True):
            if name not in self._errors:
                credentials = self._sessions[name].credentials
                account = compute_fingerprint(credentials.base_url, mid or credentials.client_id)
                self.accounts[name.casefold()] = account

    def get_account(self, unit: str) -> str:
        """Return the unit's entry in `accounts`, or an empty string if it has not authenticated."""
        return self.accounts.get(unit.casefold(), "")

    def create_api(self, unit: str) -> ApiClient:
        """Return a new API client for `unit`, or raise the error that was stored for it."""
        if unit not in self.names:
            raise UnknownTargetError(
                f"There is no business unit named {unit}. Check the folder's name."
            )
        if unit in self._errors:
            raise StandpipeError(self._errors[unit])
        return ApiClient(self._sessions[unit])

    def take_call_count(self, unit: str) -> int:
        """Return the unit's uncounted authentication calls, and mark them as counted."""
        with self._call_count_lock:
            session = self._sessions.get(unit)
            total_count = self._mid_call_counts[unit] + (
                session.token_request_count if session else 0
            )
            new_count, self._reported_call_counts[unit] = (
                total_count - self._reported_call_counts[unit],
                total_count,
            )
            return new_count

    def _load_credentials(self, name: str, file: File) -> UnitCredentials | None:
        try:
            text = file.read(0, _MAX_CONFIG_BYTES).decode("utf-8-sig", "replace")
            return UnitCredentials.model_validate_json(text)
        except ValidationError as error:
            self._errors[name] = f"{file.location} is not valid: {format_validation_error(error)}"
        except StandpipeError as error:
            self._errors[name] = str(error)
        return None

    def _verify_mid(self, name: str) -> int | None:
        """Return the MID of the unit's token. On a mismatch or failure, store the error instead."""
        api = ApiClient(self._sessions[name])
        expected_mid = api.session.credentials.account_id
        try:
            if (mid := fetch_mid(api)) == (expected_mid or mid):
                return mid
            self._errors[name] = (
                f"{name} is configured as MID {expected_mid}, but its token is for MID {mid}. "
                "Nothing was sent. Check its account_id and its package."
            )
        except StandpipeError as error:
            self._errors[name] = str(error)
        finally:
            self._mid_call_counts[name] = api.call_count
        return None

    def _reject_duplicate_accounts(self, accounts: dict[str, int | str] | dict[str, int]) -> None:
        """Store an error for all units that share a tenant and an account with another unit."""
        names_by_account = defaultdict(list)
        for name, account in accounts.items():
            names_by_account[self._sessions[name].credentials.base_url, account].append(name)
        for names in names_by_account.values():
            if len(names) == 1:
                continue
            for name in names:
                self._errors[name] = (
                    f"{' and '.join(names)} authenticate as the same business unit, so one brand "
                    "would get another's customers. Nothing was sent. Give each its own account_id."
                )


def _find_config_files(spec: FanoutSpec, connections: Connections) -> dict[str, File]:
    files = connections.resolve_url(spec.config).list_files(depth=1) if spec.config else []
    matches = (
        (re.fullmatch(rf"({UNIT_NAME_PATTERN})\.json", file.location.name), file) for file in files
    )
    return {match[1]: file for match, file in matches if match}
