"""Helpers that operate pipelines through the command line."""

import json
import os
import shlex
import time
from pathlib import Path


class OperatorCli:
    """Runs `status` and `deliveries` on one state store, and sees only their output."""

    def __init__(self, cli, state):
        self.cli, self.state_options = cli, ["--state", state]

    def get_status(self, *options, exit_code=0):
        result = self.cli("status", *self.state_options, "--json", *options)
        assert result.exit_code == exit_code, result.stdout + result.stderr
        (pipeline,) = result.json["pipelines"]
        return pipeline

    def get_delivery_id(self, file):
        (pipeline,) = self.cli("status", *self.state_options, "--json", "--last", 99).json[
            "pipelines"
        ]
        return next(delivery["id"] for delivery in pipeline["recent"] if delivery["file"] == file)

    def run_action(self, action, item_id, *options, exit_code=0):
        result = self.cli("deliveries", action, item_id, *self.state_options, "--json", *options)
        assert result.exit_code == exit_code, result.stderr
        return result.json

    def run_suggested_command(self, command, *options, exit_code=0):
        result = self.cli(*shlex.split(command)[1:], *options)
        assert result.exit_code == exit_code, result.stderr
        return result


def backdate_files(path, days):
    for entry in [path, *Path(path).rglob("*")]:
        os.utime(entry, (time.time() - days * 86_400,) * 2)


def write_prefect_yaml(**deployments):
    """Write a prefect.yaml. Each keyword is a deployment's name, and its value is (flow, spec)."""
    entries = [
        {"name": name, "entrypoint": f"standpipe.flows.{flow}:{flow}", "parameters": {"spec": spec}}
        for name, (flow, spec) in deployments.items()
    ]
    Path("prefect.yaml").write_text(json.dumps({"deployments": entries}))
