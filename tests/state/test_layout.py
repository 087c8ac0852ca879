import pytest

from standpipe.state.layout import StateDirectory, is_state_url


@pytest.mark.parametrize("state", ["gs://bucket/state", "gs://bucket/state/"])
def test_is_state_url_matches_every_state_directory(state):
    assert all(is_state_url(f"gs://bucket/state/{name}/a.csv", state) for name in StateDirectory)


@pytest.mark.parametrize("path", ["state/inbox/a.csv", "state/leases.csv", "other/leases/a.csv"])
def test_is_state_url_ignores_other_files_in_the_bucket(path):
    assert not is_state_url(f"gs://bucket/{path}", "gs://bucket/state")
