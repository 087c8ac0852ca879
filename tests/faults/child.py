"""The code that runs in a command's process, which is forked after these imports are loaded."""

import atexit
import gc
import os
import sys
import tempfile
from functools import cache
from importlib import import_module

import boto3
import botocore.session
import httpx
import httpx._transports.default as transports

from standpipe.cli import main, output, pandas_blocker, pipelines
from tests.faults import clock, disk
from tests.servers.running import HOST

_PRELOADED_MODULES = """
    standpipe.ingest.pipeline standpipe.export.pipeline standpipe.fanout.pipeline
    standpipe.storage.gcs standpipe.storage.s3 standpipe.storage.sftp
    standpipe.warehouse.bigquery.extractor standpipe.warehouse.duckdb.extractor
    boto3.crt google.oauth2.service_account google_crc32c numpy.ma pydantic.type_adapter
"""


def preload_modules():
    pandas_blocker.block_pandas_import()
    for name in _PRELOADED_MODULES.split():
        import_module(name)
    # Loading the AWS API models and the CA certificates takes a third of a short run.
    botocore.session.create_loader = cache(botocore.session.create_loader)
    for service in ("s3", "glue"):
        boto3.Session().client(service, endpoint_url=f"http://{HOST}")
    transports.create_ssl_context = cache(transports.create_ssl_context)
    httpx.Client().close()
    gc.freeze()


def run_command(arguments, config, stdout_pipe, stderr_pipe, stalled_seconds):
    os.dup2(stdout_pipe.fileno(), 1)
    os.dup2(stderr_pipe.fileno(), 2)
    sys.stdout, sys.stderr = (os.fdopen(descriptor, "w", 1, closefd=False) for descriptor in (1, 2))
    os.chdir(config.directory)
    os.environ.update(config.env)
    tempfile.tempdir = config.env["TMPDIR"]  # else tempfile probes it with a random file name
    if config.mutation:
        config.mutation.apply()
    if os.environ["PREFECT_API_URL"]:
        pipelines._run_pipeline = _run_as_flow
    clock.install_fake_clock(stalled_seconds, config.is_alone)
    disk.instrument_file_operations(config.directory, config.disk_port)
    sys.argv[1:] = arguments
    try:
        main.main()
    finally:
        atexit._run_exitfuncs()  # which multiprocessing would skip


def _run_as_flow(_, spec, as_json):
    """Run the command's spec as a flow, and print the result that the flow reports."""
    from standpipe.flows import runner

    name, results, show_result = sys.argv[1], [], runner.report_result
    runner.report_result = lambda result: results.append(result) or show_result(result)
    getattr(import_module(f"standpipe.flows.{name}"), name)(spec, return_state=True)
    return output.print_result(results[-1], as_json)


preload_modules()
