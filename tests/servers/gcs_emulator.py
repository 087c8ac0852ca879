"""Runs gcp-storage-emulator in memory: `python -m tests.servers.gcs_emulator PORT`."""

import sys
from urllib.parse import quote

from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import create_server
from gcp_storage_emulator.storage import Storage

from tests.servers.running import HOST

original_make_resource = objects._make_object_resource


def make_resource_with_quoted_link(base_url, bucket, name, *args, **kwargs):
    """Quote the name in mediaLink, where a raw `/`, `#` or `%` would break a download."""
    resource = original_make_resource(base_url, bucket, name, *args, **kwargs)
    resource["mediaLink"] = (
        f"{base_url}/download/storage/v1/b/{bucket}/o/{quote(name, safe='')}"
        f"?generation={resource['generation']}&alt=media"
    )
    return resource


if __name__ == "__main__":
    objects._make_object_resource = make_resource_with_quoted_link
    # Even in memory, it serialises its entire index on each write, which slows down a long run.
    Storage._write_config_to_file = lambda self: None
    create_server(HOST, int(sys.argv[1]), in_memory=True).run()
