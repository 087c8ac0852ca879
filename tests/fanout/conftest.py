import pytest

from standpipe.clients.sfmc import polling, session
from standpipe.clients.sfmc.tenant import TenantPool
from standpipe.sandbox import Field, Sandbox
from tests.fanout.account_harness import AccountHarness
from tests.fanout.mirror_harness import MirrorHarness


@pytest.fixture
def account(cli, tmp_path, no_backoff, monkeypatch):
    """A simulated account whose units a, b and c each have the data extension People."""
    monkeypatch.setattr(polling, "_MIN_POLL_SECONDS", 0.005)
    monkeypatch.setattr(polling, "_MAX_POLL_SECONDS", 0.02)
    # With every fault on, half of all calls fail, and some call would run out of attempts.
    monkeypatch.setattr(session, "_MAX_ATTEMPTS", 40)
    pause = TenantPool.pause_calls
    monkeypatch.setattr(TenantPool, "pause_calls", lambda self, seconds: pause(self, seconds / 100))
    with Sandbox() as sandbox:
        yield AccountHarness(cli, sandbox, tmp_path)


@pytest.fixture
def mirror(account):
    return MirrorHarness(account)


@pytest.fixture
def log_target(account):
    """Add a data extension with no primary key, and return the keyword that targets it."""
    account.units["a"].add_data_extension("Log", [Field("Id"), Field("Name")])
    return {"to": "a/Log"}
