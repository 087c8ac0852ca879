import pytest

from standpipe.sandbox import Faults
from tests.sandbox.client import FIELDS, build_rows, open_client


@pytest.fixture
def client(clock):
    with open_client(clock=clock) as client:
        yield client


def get_row_ids(client):
    return [int(row["Id"]) for row in client.audience.rows()]


def get_failed_indices(client, request_id):
    items = client.get_results(request_id, "$pageSize=2500")["items"]
    return [index for index, item in enumerate(items) if item["status"] == "Error"]


def test_queued_request_state_follows_clock(client, clock):
    client.sandbox.faults = Faults(queue_seconds=60)
    request_id = client.enqueue_rows(build_rows(2))
    observed = []
    for second in (0, 29, 30, 59, 60):
        clock.now = second
        observed.append((client.poll_state(request_id), len(get_row_ids(client))))
    assert observed == [*[("Pending", 0)] * 2, *[("Executing", 0)] * 2, ("Complete", 2)]


def test_queued_rows_are_written_in_order_without_polling(client, clock):
    client.sandbox.faults = Faults(queue_seconds=60)
    for row in build_rows(3):
        client.enqueue_rows([row])
        clock.now += 10
    clock.now = 70
    assert get_row_ids(client) == [0, 1]
    clock.now = 80
    assert client.audience.row_count == 3


def test_token_can_expire_while_request_is_queued(client, clock):
    client.sandbox.faults = Faults(queue_seconds=1500)
    request_id = client.enqueue_rows(build_rows(1))
    clock.now = 1500
    assert client.get(f"/data/v1/async/{request_id}/status").status_code == 401
    client.authenticate()
    assert client.poll_state(request_id) == "Complete"


def test_changing_faults_affects_only_requests_not_yet_due(client, clock):
    client.sandbox.faults = Faults(queue_seconds=60)
    due = client.enqueue_rows(build_rows(1))
    clock.now = 30
    pending = client.enqueue_rows(build_rows(2))
    clock.now = 60
    client.sandbox.faults = Faults(request_error=True)
    assert (client.poll_state(due), client.poll_state(pending), get_row_ids(client)) == (
        "Complete",
        "Error",
        [0],
    )


def test_request_waits_for_both_pending_polls_and_queue_seconds(client, clock):
    client.sandbox.faults = Faults(queue_seconds=60, pending_polls=1)
    unpolled, polled = (client.enqueue_rows([row]) for row in build_rows(2))
    assert [client.poll_state(polled) for _ in range(3)] == ["Pending"] * 3
    clock.now = 60
    assert get_row_ids(client) == [1]
    assert [client.poll_state(unpolled) for _ in range(2)] == ["Pending", "Complete"]


def test_out_of_order_requests_finish_within_three_polls(client):
    client.sandbox.faults = Faults(out_of_order=True)
    request_ids = [client.enqueue_rows([row]) for row in build_rows(30)]
    written_counts = [len(get_row_ids(client))]
    for _ in range(3):
        complete = [
            index
            for index, request_id in enumerate(request_ids)
            if client.poll_state(request_id) == "Complete"
        ]
        assert complete == sorted(get_row_ids(client))
        written_counts.append(len(complete))
    assert 0 < written_counts[0] < written_counts[1] < written_counts[2] < written_counts[3] == 30
    assert get_row_ids(client) != list(range(30))


@pytest.mark.parametrize("has_message", [True, False])
def test_absent_forever_hides_status_but_writes_rows(client, has_message):
    client.sandbox.faults = Faults(absent_forever=True, absent_message=has_message)
    request_id = client.enqueue_rows(build_rows(2))
    assert get_row_ids(client) == [0, 1]
    assert [client.poll_state(request_id) for _ in range(5)] == [None] * 5
    codes = [message["resultCode"] for message in client.poll_status(request_id)["resultMessages"]]
    assert codes == (["AsyncRequestStatusNotFound"] if has_message else [])
    assert "items" not in client.get_results(request_id)


def test_polls_of_absent_status_count_as_pending_polls(client):
    client.sandbox.faults = Faults(absent_forever=True, pending_polls=1)
    request_id = client.enqueue_rows(build_rows(1))
    assert [(client.poll_state(request_id), get_row_ids(client)) for _ in range(2)] == [
        (None, []),
        (None, [0]),
    ]


def test_request_error_chance_writes_subset_of_rows(client):
    client.sandbox.faults = Faults(request_error_chance=1)
    request_id = client.enqueue_rows([*build_rows(500), *[{"Id": "bad"}] * 50])
    status = client.poll_status(request_id)["status"]
    assert (status["requestStatus"], status["hasErrors"]) == ("Error", False)
    assert client.get_results(request_id)["items"] == []
    assert 0 < len(get_row_ids(client)) < 500
    assert get_row_ids(client) != list(range(len(get_row_ids(client))))


def test_deadlock_victims_are_exactly_the_unwritten_rows(client):
    client.sandbox.faults = Faults(deadlock_chance=0.2, deadlock_first=3)
    victims = get_failed_indices(client, client.enqueue_rows(build_rows(1000)))
    assert victims[:3] == [0, 1, 2]
    assert 160 < len(victims) < 240
    assert sorted(victims + get_row_ids(client)) == list(range(1000))


def test_deadlock_chance_doubles_with_unfinished_request_to_same_data_extension(client, clock):
    client.unit.add_data_extension("Other", FIELDS)
    client.sandbox.faults = Faults(deadlock_chance=0.5, queue_seconds=1)
    contended, last = client.enqueue_rows(build_rows(400)), client.enqueue_rows(build_rows(400))
    client.enqueue_rows(build_rows(1), target="key:Other")
    clock.now = 1
    assert len(get_failed_indices(client, contended)) == 400
    assert 160 < len(get_failed_indices(client, last)) < 240


def test_empty_results_applies_to_each_request(client):
    client.sandbox.faults = Faults(empty_results=2)
    for _ in range(2):
        request_id = client.enqueue_rows([{"Id": "bad"}])
        assert client.poll_status(request_id)["status"]["hasErrors"] is True
        assert [get_failed_indices(client, request_id) for _ in range(3)] == [[], [], [0]]


def test_removing_data_extension_fails_only_pending_requests(client, clock):
    client.sandbox.faults = Faults(queue_seconds=60)
    due = client.enqueue_rows(build_rows(1))
    clock.now = 30
    pending = client.enqueue_rows(build_rows(2))
    clock.now = 60
    client.unit.remove_data_extension("Audience")
    assert client.submit_rows(build_rows(1)).status_code == 400
    assert client.submit_rows(build_rows(1), target=client.audience.id).status_code == 400
    replacement = client.unit.add_data_extension("Audience", FIELDS)
    clock.now = 90
    assert (client.poll_state(due), client.poll_state(pending)) == ("Complete", "Error")
    assert replacement.rows() == []
    with pytest.raises(ValueError, match="has no data extension 'Nowhere'"):
        client.unit.remove_data_extension("Nowhere")
