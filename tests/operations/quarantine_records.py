import json
from datetime import date, timedelta
from pathlib import Path

from tests.operations.operator_cli import backdate_files


def backdate_records(state_directory, days):
    """Make each quarantine record `days` old, with its `kept_until` that much earlier."""
    for path in Path(state_directory).rglob("*.why.json"):
        record = json.loads(path.read_text())
        if record["kept_until"]:
            record["kept_until"] = str(date.fromisoformat(record["kept_until"]) - timedelta(days))
        path.write_text(json.dumps(record))
        backdate_files(path, days)
