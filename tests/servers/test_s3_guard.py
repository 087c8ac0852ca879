import base64

import boto3
import google_crc32c
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

PART = b"x" * (5 << 20)


@pytest.fixture
def s3(aws):
    # boto3 would send a request five times before it reported BadDigest.
    return boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))


def compute_crc32c(data):
    return base64.b64encode(google_crc32c.Checksum(data).digest()).decode()


def upload_parts(s3, bucket, bodies):
    arguments = {"Bucket": bucket, "Key": "a"}
    arguments["UploadId"] = s3.create_multipart_upload(
        **arguments, ChecksumAlgorithm="CRC32C", ChecksumType="FULL_OBJECT"
    )["UploadId"]
    parts = []
    for part_number, body in enumerate(bodies, 1):
        part = {"PartNumber": part_number, "ChecksumCRC32C": compute_crc32c(body)}
        parts.append(part | {"ETag": s3.upload_part(**arguments, **part, Body=body)["ETag"]})
    return arguments, {"MultipartUpload": {"Parts": parts}, "ChecksumType": "FULL_OBJECT"}


def test_put_object_rejects_wrong_checksum(s3, s3_bucket):
    arguments = {"Bucket": s3_bucket, "Key": "a"}
    s3.put_object(**arguments, Body=b"x", ChecksumCRC32C=compute_crc32c(b"x"))
    with pytest.raises(ClientError, match="BadDigest"):
        s3.put_object(**arguments, Body=b"y", ChecksumCRC32C=compute_crc32c(b"x"))
    assert s3.get_object(**arguments)["Body"].read() == b"x"
    assert s3.head_object(**arguments, ChecksumMode="ENABLED")["ChecksumCRC32C"] == compute_crc32c(
        b"x"
    )


def test_multipart_upload_rejects_wrong_part_or_object_checksum(s3, s3_bucket):
    arguments, completion = upload_parts(s3, s3_bucket, [PART, b"y"])
    with pytest.raises(ClientError, match="BadDigest"):
        s3.upload_part(**arguments, PartNumber=2, Body=b"z", ChecksumCRC32C=compute_crc32c(b"y"))
    with pytest.raises(ClientError, match="BadDigest"):
        s3.complete_multipart_upload(**arguments, **completion, ChecksumCRC32C=compute_crc32c(PART))
    s3.complete_multipart_upload(
        **arguments, **completion, ChecksumCRC32C=compute_crc32c(PART + b"y")
    )
    response = s3.get_object(Bucket=s3_bucket, Key="a", ChecksumMode="ENABLED")
    assert (
        compute_crc32c(response["Body"].read())
        == response["ChecksumCRC32C"]
        == compute_crc32c(PART + b"y")
    )


def test_multipart_upload_rejects_small_non_final_part(s3, s3_bucket):
    arguments, completion = upload_parts(s3, s3_bucket, [PART[1:], b"x"])
    with pytest.raises(ClientError, match="EntityTooSmall"):
        s3.complete_multipart_upload(**arguments, **completion, ChecksumCRC32C=compute_crc32c(PART))


def test_guard_records_and_denies_s3_calls(s3, s3_bucket, aws_guard):
    aws_guard.refuse("UploadPart", after=1)
    with pytest.raises(ClientError, match="AccessDenied"):
        upload_parts(s3, s3_bucket, [b"x", b"y"])
    s3.put_object(Bucket=s3_bucket, Key="dt=1/é b", Body=b"")
    s3.list_objects_v2(Bucket=s3_bucket)
    assert aws_guard.list_calls() == [
        ("CreateMultipartUpload", "a"),
        ("UploadPart", "a"),
        ("UploadPart", "a"),
        ("PutObject", "dt=1/é b"),
        ("ListObjectsV2", None),
    ]
    with pytest.raises(ValueError, match="put_object"):
        aws_guard.refuse("put_object")
