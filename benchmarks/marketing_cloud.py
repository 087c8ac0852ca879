"""A Marketing Cloud stub that counts rows and discards them."""

import json
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import STANDPIPE_COMMAND, WORK_DIRECTORY, Command
from benchmarks.server import ThrottledHandler, run_server

_FIELD_TYPES = {"Email": "EmailAddress", "Orders": "Number", "Spend": "Decimal"}
_FIELD_TYPES |= {"OptedIn": "Boolean", "Joined": "Date", "Member": "Boolean"}


@dataclass
class StubAccount:
    fields: list[dict[str, Any]]
    required_poll_count: int
    url: str = ""
    stored_row_count: int = 0
    """The row count that each data extension reports."""
    received_row_counts: list[int] = field(default_factory=list)
    watched_key: str | None = None
    """The data extension whose received ids are recorded, and whose stored rows are members."""
    ids: list[bytes] = field(default_factory=list)
    poll_counts: dict[str, int] = field(default_factory=dict)
    import_directory: Path = WORK_DIRECTORY
    import_seconds: float = 0
    import_end_time: float = 0

    def assert_row_count(self, row_count: int, stdout: str) -> None:
        assert sum(self.received_row_counts) == row_count, (
            f"{sum(self.received_row_counts)} rows arrived"
        )
        self.received_row_counts.clear()
        if stdout:
            targets = json.loads(stdout)["targets"]
            assert sum(target["delivered"] + target["departed"] for target in targets) == row_count
            print(f"({targets[0]['api_calls']} API calls for each unit)")


class MarketingCloudStubHandler(ThrottledHandler):
    account: StubAccount

    def handle_request(self) -> None:
        account = self.account
        if self.path.endswith("/rows"):
            body: Iterable[bytes] = self.read_body()
            if f"key:{account.watched_key}/" in self.path:
                body = [b"".join(body)]
                account.ids += re.findall(rb'"Id":"(\d+)"', body[0])
            account.received_row_counts.append(_count_character("{", body) - 1)
            self.send_reply({"requestId": str(uuid.uuid4())}, 202)
        elif self.path.endswith("/status"):
            account.poll_counts[self.path] = poll_count = account.poll_counts.get(self.path, 0) + 1
            state = "Complete" if poll_count >= account.required_poll_count else "Pending"
            self.send_reply(
                {"status": {"requestStatus": state, "resultStatus": "OK", "hasErrors": False}}
            )
        elif self.path.endswith("/import"):
            account.import_end_time = time.monotonic() + account.import_seconds
            name = json.loads(b"".join(self.read_body()))["source"]["fileInfo"]["specifier"]
            with (account.import_directory / name).open("rb") as file:
                account.received_row_counts.append(
                    _count_character("\n", iter(partial(file.read, 1 << 20), b"")) - 1
                )
            self.send_reply({"id": str(uuid.uuid4())}, 202)
        elif self.path.endswith("/summary"):
            state = "Completed" if time.monotonic() >= account.import_end_time else "Processing"
            row_counts = dict.fromkeys(
                ["totalRows", "successfulRows"], account.received_row_counts[-1]
            )
            self.send_reply({"summary": {"importStatus": state, **row_counts}})
        elif self.path.endswith("/token"):
            mid = json.loads(b"".join(self.read_body()))["account_id"]
            self.send_reply({"access_token": str(mid), "rest_instance_url": account.url})
        elif "$filter=" in self.path:
            member_count = (
                account.stored_row_count if f"/key/{account.watched_key}/" in self.path else 0
            )
            items = [{"values": {"member": "True"}}] if member_count else []
            self.send_reply({"count": member_count, "items": items})
        else:
            mid = self.headers["Authorization"].split()[1]
            key = self.path.partition("/key/")[2].partition("/")[0]
            extension = {"count": account.stored_row_count, "fields": account.fields}
            self.send_reply(
                {"organization": {"id": mid}, "customObjectId": f"{mid}-{key}", **extension}
            )


@contextmanager
def serve_account(path: Path, latency: float, **credentials: object) -> Iterator[StubAccount]:
    """Serve 20 units with the file's fields. With latency, a request needs two polls."""
    with path.open() as file:
        fields = [
            {
                "name": name,
                "type": _FIELD_TYPES.get(name, "Text"),
                "length": 254,
                "isPrimaryKey": name == "Id",
            }
            | ({"length": 18, "scale": 2} if name == "Spend" else {})
            for name in [*file.readline().strip().split(","), "Member"]
        ]
    account = StubAccount(fields, required_poll_count=2 if latency else 1)
    with run_server(MarketingCloudStubHandler, latency=latency, account=account) as account.url:
        (WORK_DIRECTORY / "units").mkdir(exist_ok=True)
        unit = {"client_id": "a", "client_secret": "b", "base_url": "mc", "auth_url": account.url}
        for mid in range(1, 21):
            text = json.dumps(unit | credentials | {"account_id": mid})
            (WORK_DIRECTORY / f"units/u{mid}.json").write_text(text)
        yield account


def build_fanout_command(path: Path, *options: object, to: str = "u1/Audience") -> Command:
    return [
        *STANDPIPE_COMMAND,
        "fanout",
        path,
        "--config",
        WORK_DIRECTORY / "units",
        "--to",
        to,
        "--json",
        *options,
    ]


def _count_character(character: str, chunks: Iterable[bytes]) -> int:
    counts = (
        np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord(character)) for chunk in chunks
    )
    return int(sum(counts))
