import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from google.api_core.exceptions import NotFound, PreconditionFailed, RequestRangeNotSatisfiable
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

CHUNK_BYTES = 256 * 1024


@pytest.fixture
def bucket(google, gcs_bucket):
    return google.storage.bucket(gcs_bucket)


def write_object(bucket, name, data, **conditions):
    blob = bucket.blob(name)
    blob.upload_from_string(data, **conditions)
    return blob.generation


def test_stale_generation_is_rejected(bucket):
    name = "a/b c+é.txt"
    stale_generation = write_object(bucket, name, "old")
    live_generation = write_object(bucket, name, "new", if_generation_match=stale_generation)
    for method_name in ("download_as_bytes", "reload", "delete"):
        with pytest.raises(PreconditionFailed):
            getattr(bucket.blob(name), method_name)(if_generation_match=stale_generation)
        with pytest.raises(NotFound):
            getattr(bucket.blob(name, generation=stale_generation), method_name)()
    with pytest.raises(PreconditionFailed):
        write_object(bucket, name, "late", if_generation_match=stale_generation)

    blob = bucket.blob(name)
    assert blob.download_as_bytes(if_generation_match=live_generation) == b"new"
    assert blob.generation == live_generation
    blob.delete(if_generation_match=live_generation)
    assert not bucket.blob(name).exists()


def test_only_one_concurrent_create_succeeds(bucket):
    barrier = threading.Barrier(8)

    def try_create(number):
        thread_bucket = storage.Client().bucket(bucket.name)
        barrier.wait(30)
        try:
            write_object(thread_bucket, "lock", str(number), if_generation_match=0)
        except PreconditionFailed:
            return None
        return str(number)

    with ThreadPoolExecutor(8) as pool:
        winners = [number for number in pool.map(try_create, range(8)) if number]
    assert winners == [bucket.blob("lock").download_as_text()]


def test_simple_upload_checks_precondition(google, bucket):
    url = f"{google.env['STORAGE_EMULATOR_HOST']}/upload/storage/v1/b/{bucket.name}/o"
    query = {"uploadType": "media", "name": "a", "ifGenerationMatch": 0}
    responses = [requests.post(url, b"x", params=query, timeout=10) for _ in range(2)]
    assert [response.status_code for response in responses] == [200, 412]


@pytest.mark.parametrize("size", [CHUNK_BYTES, CHUNK_BYTES + 1])
def test_resumable_upload_rechecks_precondition_on_completion(bucket, size):
    writer = bucket.blob("a").open("wb", chunk_size=CHUNK_BYTES, if_generation_match=0)
    writer.write(b"x" * size)
    write_object(bucket, "a", "quick")
    with pytest.raises(InvalidResponse, match="412"):
        writer.close()
    writer.terminate()
    assert bucket.blob("a").download_as_bytes() == b"quick"


def test_copy_checks_source_and_destination_preconditions(bucket):
    source_generation = write_object(bucket, "a/1", "x")
    bucket.copy_blob(bucket.blob("a/1"), bucket, "b/1", if_generation_match=0)
    with pytest.raises(PreconditionFailed):
        bucket.copy_blob(bucket.blob("a/1"), bucket, "b/1", if_generation_match=0)
    with pytest.raises(PreconditionFailed):
        bucket.blob("c").rewrite(
            bucket.blob("a/1"), if_source_generation_match=source_generation + 1
        )


def test_list_blobs_is_paginated(bucket):
    names = [f"{number}/file" for number in range(7)]
    for name in names:
        write_object(bucket, name, "x")
    pages = [[blob.name for blob in page] for page in bucket.list_blobs().pages]
    assert pages == [names[:3], names[3:6], names[6:]]
    assert [len(page.prefixes) for page in bucket.list_blobs(delimiter="/").pages] == [3, 3, 1]


def test_suffix_and_unsatisfiable_ranges_match_gcs(bucket):
    write_object(bucket, "a", "0123456789")
    assert bucket.blob("a").download_as_bytes(start=-3) == b"789"
    with pytest.raises(RequestRangeNotSatisfiable):
        bucket.blob("a").download_as_bytes(start=10)


def test_guard_corrupts_selected_downloads(bucket, gcs_guard):
    for name in ("a/bad", "a/good"):
        write_object(bucket, name, "0123456789")
    gcs_guard.corrupt = lambda name: name == "a/bad"
    assert bucket.blob("a/good").download_as_bytes() == b"0123456789"
    assert bucket.blob("a/bad").download_as_bytes(start=0, end=2, checksum=None) == b"0\xce2"
    with pytest.raises(DataCorruption):
        bucket.blob("a/bad").download_as_bytes()
