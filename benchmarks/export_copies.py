"""`export_copies.py MODE PREFIX`: copies gs://source/PREFIX to s3://lake/PREFIX."""

import importlib
import sys
import tempfile
import threading

from google.auth.credentials import AnonymousCredentials

mode, prefix = sys.argv[1:]

if mode == "standpipe":
    from standpipe.cli.pandas_blocker import block_pandas_import

    # The start-up time and memory of the whole command count too.
    block_pandas_import()
    for module in ("cli.main", "export.pipeline", "warehouse.bigquery.extractor"):
        importlib.import_module(f"standpipe.{module}")

    from standpipe.export.file_inspection import AvroInspector
    from standpipe.runtime.connections import Connections
    from standpipe.storage.multipart_copy import CopyJob, MultipartCopier

    with Connections(google=AnonymousCredentials()) as connections:
        inspectors = [
            AvroInspector(file)
            for file in connections.resolve_url(f"gs://source/{prefix}").list_files()
        ]
        with MultipartCopier(
            connections.resolve_url("s3://lake").storage, threading.Event()
        ) as copier:
            copier.copy_files(
                [
                    CopyJob(inspector.file, inspector.file.location.key, inspector.feed)
                    for inspector in inspectors
                ]
            )
else:  # one file at a time through a temporary file, as Airflow's GCSToS3Operator does
    import boto3
    from google.cloud import storage

    s3 = boto3.client("s3")
    for blob in storage.Client("p", AnonymousCredentials()).list_blobs("source", prefix=prefix):
        with tempfile.NamedTemporaryFile() as file:
            blob.download_to_filename(file.name)
            s3.upload_file(file.name, "lake", blob.name)
