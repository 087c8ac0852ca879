"""A run stays within the tenant's limits, and survives throttling."""

import threading
from types import SimpleNamespace

import pytest

from standpipe.clients.sfmc import rate_limit, session
from standpipe.clients.sfmc.rate_limit import RateLimiter
from standpipe.clients.sfmc.tenant import TenantPool
from standpipe.sandbox import Faults
from standpipe.storage.sftp import SftpServer
from tests.fanout.account_harness import build_people_csv


@pytest.fixture
def clock(monkeypatch):
    """Replace the rate limiter's clock with one that only the test advances."""
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(rate_limit, "time", clock)
    return clock


def test_rate_limiter_allows_one_burst_and_then_the_rate(clock):
    limiter = RateLimiter(calls_per_minute=3)
    assert [limiter.reserve_call() for _ in range(5)] == [0, 0, 0, 20, 40]
    clock.seconds = 3_600
    assert [limiter.reserve_call() for _ in range(4)] == [0, 0, 0, 20]


def test_units_share_the_lowest_rate_of_their_tenant(account, clock, monkeypatch):
    account.configure("b", calls_per_minute=6)
    delays = []
    monkeypatch.setattr(TenantPool, "sleep", lambda _, seconds: delays.append(seconds))
    account.run(build_people_csv(2), to="*/People")
    assert max(delays) == pytest.approx(10 * (account.sandbox.calls.total() - 6))


@pytest.mark.parametrize("fault", ["throttle_first", "token_throttle_first", "soap_throttle_first"])
def test_throttling_does_not_count_as_attempt(account, monkeypatch, fault):
    monkeypatch.setattr(session, "_MAX_ATTEMPTS", 2)
    account.sandbox.faults = Faults(**{fault: 5})
    account.send(build_people_csv(2), "--create", "--primary-key", "Id", to="a/New")
    assert account.has_rows(build_people_csv(2), key="New")


def test_throttling_fails_the_target_after_wait_minutes(account):
    account.sandbox.faults = Faults(blocked_chance=1)
    problem = account.get_problem(build_people_csv(2), "--wait-minutes", "0.001")
    assert "still throttles a (HTTP 429, code 50200) after 0.001 minutes" in problem


def test_at_most_ten_sftp_connections_are_open(account, sftp_password, monkeypatch):
    server, names = sftp_password, [f"u{index}" for index in range(14)]
    location = {"key": "FTP", "url": server.url, "host_key": server.host_key}
    location |= {"username": server.username, "password": server.password}
    for name in names:
        account.add_unit(name)
        account.units[name].add_file_location("FTP", server.directory)
        account.configure(name, file_location=location)
    connected, open_counts, requests = set(), [], []
    all_requested, ten_open = threading.Event(), threading.Event()
    reserve, upload = TenantPool.reserve_sftp_connection, SftpServer.upload_file
    connect, disconnect = SftpServer._connect, SftpServer._disconnect

    def record_request(tenant):
        requests.append(tenant)
        if len(requests) >= len(names):
            all_requested.set()
        return reserve(tenant)

    async def record_connect(client):
        connected.add(id(client))
        open_counts.append(len(connected))
        if len(connected) >= 10:
            ten_open.set()
        return await connect(client)

    async def record_disconnect(client):
        await disconnect(client)
        connected.discard(id(client))

    def upload_and_stay_connected(*arguments):
        upload(*arguments)
        assert all_requested.wait(40)
        assert ten_open.wait(40)

    monkeypatch.setattr(TenantPool, "reserve_sftp_connection", record_request)
    monkeypatch.setattr(SftpServer, "_connect", record_connect)
    monkeypatch.setattr(SftpServer, "_disconnect", record_disconnect)
    monkeypatch.setattr(SftpServer, "upload_file", upload_and_stay_connected)
    account.run(build_people_csv(2), "--route", "import", to="u*/People")
    assert max(open_counts) == 10
    assert all(account.has_rows(build_people_csv(2), name) for name in names)
