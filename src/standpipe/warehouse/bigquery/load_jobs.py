"""Loads Parquet files into a staging table, with a load job that a retry can reuse."""

import logging
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from google.api_core.exceptions import Conflict, GoogleAPICallError, NotFound
from google.cloud import bigquery

from standpipe.errors import StandpipeError
from standpipe.storage.base import Location
from standpipe.storage.gcs import GcsBucket
from standpipe.warehouse.bigquery.clients import TIMEOUT_SECONDS, format_job_error

log = logging.getLogger(__name__)

_STAGING_TTL = timedelta(days=1)
_TRANSIENT_ERROR_REASONS = {"backendError", "internalError", "rateLimitExceeded"}
_TRANSIENT_ERROR_REASONS |= {"jobBackendError", "jobInternalError", "jobRateLimitExceeded"}
_MAX_LOAD_ATTEMPTS = 3


@dataclass(frozen=True)
class BigQueryLoad:
    """The load of local Parquet files into one staging table."""

    client: bigquery.Client
    staging_table: bigquery.Table
    dataset_location: str
    parquet_paths: Sequence[Path]
    staging_location: Location

    def run(self, has_row_count: Callable[[int | None], bool]) -> bigquery.LoadJob:
        """Load the files, or reuse an earlier attempt's load, and return the successful job.

        Job ids derive from the table's name, so a retry finds the job of an earlier attempt. A
        later attempt may have dropped and recreated the table and then crashed, so `has_row_count`
        must confirm that the table still has as many rows as that job loaded.
        """
        started_count = 0
        for job_index in count():
            job_id = f"{self.staging_table.table_id.lstrip('_')}_{job_index}"
            if job := self._wait_for_job(job_id):
                if not job.error_result and has_row_count(job.output_rows):
                    log.info("Reusing the load job %s of an earlier run.", job_id)
                    return job
                continue  # BigQuery never reuses a job id, even that of a failed job
            self._start_job(job_id)
            started_count += 1
            if (job := self._wait_for_job(job_id)) and not job.error_result:
                return job
            error = (job and job.error_result) or {
                "reason": "notFound",
                "message": "BigQuery has no job with that id. Run again.",
            }
            if (
                error.get("reason") not in _TRANSIENT_ERROR_REASONS
                or started_count == _MAX_LOAD_ATTEMPTS
            ):
                break
        raise StandpipeError(f"The load job {job_id} failed: {format_job_error(error)}")

    def _wait_for_job(self, job_id: str) -> bigquery.LoadJob | None:
        """Return the job once it has succeeded or failed, or None if it does not exist."""
        try:
            job = self.client.get_job(
                job_id, location=self.dataset_location, timeout=TIMEOUT_SECONDS
            )
        except NotFound:
            return None
        assert isinstance(job, bigquery.LoadJob)
        try:
            job.result()
        except GoogleAPICallError:
            if not job.error_result:
                raise
        return job

    def _start_job(self, job_id: str) -> None:
        staging_table = self.staging_table
        staging_table.expires = datetime.now(UTC) + _STAGING_TTL
        self.client.create_table(staging_table, exists_ok=True, timeout=TIMEOUT_SECONDS)
        config = bigquery.LoadJobConfig(
            source_format="PARQUET", schema=staging_table.schema, write_disposition="WRITE_TRUNCATE"
        )
        job_options: dict[str, Any] = {
            "job_id": job_id,
            "location": self.dataset_location,
            "job_config": config,
        }
        with suppress(Conflict):  # the client sent the request twice
            if isinstance(self.staging_location.storage, GcsBucket):
                # Use a new prefix, so that no job reads the files of two attempts.
                url = _upload_files(self.parquet_paths, self.staging_location / uuid.uuid4().hex)
                self.client.load_table_from_uri(
                    url, staging_table, timeout=TIMEOUT_SECONDS, **job_options
                )
            else:
                with _merge_files(self.parquet_paths).open("rb") as file:
                    self.client.load_table_from_file(
                        file, staging_table, timeout=TIMEOUT_SECONDS, **job_options
                    )


def _upload_files(parquet_paths: Sequence[Path], directory: Location) -> str:
    """Upload the files to `directory`, and return a wildcard URL that matches them."""
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: (directory / path.name).upload_file(path), parquet_paths))
    return str(directory / "*.parquet")


def _merge_files(parquet_paths: Sequence[Path]) -> Path:
    """Merge the files into one, because a load job without a bucket accepts only one file."""
    if len(parquet_paths) == 1:
        return parquet_paths[0]
    merged_path = parquet_paths[0].with_name("joined.parquet")
    with pq.ParquetWriter(merged_path, pq.read_schema(parquet_paths[0])) as writer:
        for parquet_file in map(pq.ParquetFile, parquet_paths):
            for row_group_index in range(parquet_file.num_row_groups):
                writer.write_table(parquet_file.read_row_group(row_group_index))
    return merged_path
