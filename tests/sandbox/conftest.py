import pytest

from tests.sandbox.client import FakeClock, open_client


@pytest.fixture
def client():
    with open_client() as client:
        yield client


@pytest.fixture
def clock():
    return FakeClock()
