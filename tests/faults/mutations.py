"""Mutations that disable one safety check in a run, to show that the campaign then fails."""

import inspect
import pkgutil
import textwrap
from typing import NamedTuple


class Mutation(NamedTuple):
    function: str
    old: str
    new: str
    scenario: str
    kind: str
    """With `scenario`, selects the schedules that must detect the mutation."""

    def apply(self):
        function = pkgutil.resolve_name(f"standpipe.{self.function}")
        source, namespace = textwrap.dedent(inspect.getsource(function)), {}
        assert self.old in source, f"{self.function} no longer holds `{self.old}`"
        exec(source.replace(self.old, self.new), function.__globals__, namespace)
        function.__code__ = namespace[function.__name__].__code__


MUTATIONS = {
    "ledger": Mutation(
        "ingest.loading.ledger:Ledger.refresh",
        'row["event"] != "head"',
        "False",
        "ingest-sftp",
        "SIGKILL",
    ),
    "ledger-head": Mutation(
        "ingest.loading.ledger:Ledger.build_statements",
        "revision = {self.revision},",
        "TRUE,",
        "ingest-s3",
        "twin with another state",
    ),
    "checksum": Mutation(
        "storage.gcs:GcsBucket._build_file", "blob.crc32c", "None", "export-shards", "corrupted"
    ),
    "hasErrors": Mutation(
        "clients.sfmc.async_rows:wait_for_result",
        'status.get("hasErrors") is False and status.get("resultStatus") in {"OK", None}',
        "True",
        "upsert-embedded",
        "5xx",
    ),
    "append-log": Mutation(
        "fanout.audience.appends:AppendOperation._select_entries",
        "in self._log.entries",
        "in []",
        "append-embedded",
        "429",
    ),
    "request-id": Mutation(
        "fanout.sending.checkpoints:Checkpoint.get_earlier_request_id",
        "self._request_ids.get(step)",
        "None",
        "inbox-embedded",
        "SIGKILL",
    ),
}
