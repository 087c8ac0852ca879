"""Searches the runs' output and stored files for the harness's secrets and for row values."""

from tests.faults.scenario import ROW_MARKER, require

_ROW_DATA_PREFIXES = ("archive/", "rejects/", "quarantine/", "members/", "staging/")


def check_for_leaks(scenario, runs):
    harness, state = scenario.harness, scenario.state
    texts = {f"what run {number} said": run.output for number, run in enumerate(runs, 1)}
    texts |= {
        name: state.read(name)
        for name in state.list_names()
        if not name.startswith(_ROW_DATA_PREFIXES)
    }
    for origin, text in texts.items():
        require(ROW_MARKER.encode() not in text, f"a row's value is in {origin}")
    texts |= {
        path: path.read_bytes() for path in (harness.directory / "tmp").rglob("*") if path.is_file()
    }
    secrets = [secret.encode() for secret in harness.list_secrets()]
    for origin, text in texts.items():
        require(not any(secret in text for secret in secrets), f"a secret is in {origin}")
