import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from standpipe.errors import ChangedError
from standpipe.state.leases import acquire_exclusive_lease, acquire_lease, acquire_part_lease
from tests.fixtures import wait_until

TTL_SECONDS = 1.5


def test_lease_holders_never_overlap(root):
    holders, snapshots = [], []

    def hold_lease(worker_id):
        with acquire_lease(root, "target", ttl_seconds=10):
            holders.append(worker_id)
            time.sleep(0.05)
            snapshots.append(list(holders))
            holders.remove(worker_id)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(hold_lease, range(4)))
    assert sorted(snapshots) == [[0], [1], [2], [3]]


def test_part_leases_coexist_but_block_the_exclusive_lease(root):
    order = []

    def hold_exclusive_lease():
        with acquire_exclusive_lease(root, "target", False):
            order.append("whole")

    with ThreadPoolExecutor(1) as pool:
        with (
            acquire_part_lease(root, "target", "a", False),
            acquire_part_lease(root, "target", "b", False),
        ):
            future = pool.submit(hold_exclusive_lease)
            time.sleep(0.5)
            order.append("parts")
        future.result()
    assert order == ["parts", "whole"]
    assert not (root / "leases/target").list_files()


@pytest.mark.parametrize("root", ["gs"], indirect=True)
def test_renewed_lease_outlives_its_ttl(root):
    order = []

    def hold_second_lease():
        with acquire_lease(root, "target", ttl_seconds=TTL_SECONDS):
            order.append("second")

    with ThreadPoolExecutor(1) as pool, acquire_lease(root, "target", ttl_seconds=TTL_SECONDS):
        pool.submit(hold_second_lease)
        time.sleep(2 * TTL_SECONDS)
        order.append("first")
    assert order == ["first", "second"]


@pytest.mark.parametrize("root", ["gs", "s3"], indirect=True)
def test_lease_of_dead_holder_is_taken_over(root):
    record = root / "leases/target.lease"
    record.write(b'{"format": 1, "holder": "killed", "write": "last"}')
    with acquire_lease(root, "target", ttl_seconds=TTL_SECONDS):
        assert json.loads(record.stat().read())["holder"] not in {"killed", None}


@pytest.mark.parametrize("root", ["gs"], indirect=True)
def test_lease_check_raises_after_takeover(root):
    record = root / "leases/target.lease"

    def is_lease_lost():
        try:
            held_lease.check()
        except ChangedError:
            return True

    with acquire_lease(root, "target", ttl_seconds=TTL_SECONDS) as held_lease:
        record.write(b'{"format": 1, "holder": "other", "write": "last"}')
        wait_until(is_lease_lost)
    assert json.loads(record.stat().read())["holder"] == "other"
