"""Identifies S3 operations and verifies their CRC32C, which moto does not, in moto's process.

moto itself rejects parts under 5 MiB. Checksums in trailers, which boto3 sends only over HTTPS, are
not verified.
"""

import base64
import sys
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import botocore.session
from awscrt.checksums import crc32c
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from werkzeug import Response

SERVICE_MODEL = botocore.session.get_session().get_service_model("s3")


def install_crc32c_module():
    """Provide a `crc32c` module, without which moto silently reports a CRC32 as the CRC32C."""
    sys.modules["crc32c"] = SimpleNamespace(crc32c=crc32c)


def _build_route(name):
    """Return the method, path depth and required parameters that identify the operation `name`."""
    operation = SERVICE_MODEL.operation_model(name)
    uri, shape = urlsplit(operation.http["requestUri"]), operation.input_shape
    required_parameters = set(parse_qs(uri.query, keep_blank_values=True))
    for member in shape.required_members if shape else ():
        serialization = shape.members[member].serialization
        if serialization.get("location") in ("querystring", "header"):
            required_parameters.add(serialization["name"])
    return operation.http["method"], uri.path.count("{"), required_parameters, name


ROUTES = sorted(map(_build_route, SERVICE_MODEL.operation_names), key=lambda route: -len(route[2]))


def parse_bucket_and_key(request):
    bucket, _, key = request.path[1:].partition("/")
    return bucket, key


def identify_operation(request):
    depth = sum(map(bool, parse_bucket_and_key(request)))
    parameters = {*request.args, *request.headers.keys(lower=True)}
    for method, expected_depth, required_parameters, name in ROUTES:
        if (method, expected_depth) == (
            request.method,
            depth,
        ) and required_parameters <= parameters:
            return name
    return None


def handle_request(moto, request, operation):
    if not (expected := request.headers.get("x-amz-checksum-crc32c")):
        return moto
    if operation in ("PutObject", "UploadPart"):
        chunks = [request.data]
        # moto keeps the checksum only when this header names it.
        request.environ["HTTP_X_AMZ_SDK_CHECKSUM_ALGORITHM"] = "CRC32C"
    elif operation != "CompleteMultipartUpload" or not (chunks := _get_full_object_parts(request)):
        return moto
    actual = 0
    for chunk in chunks:
        actual = crc32c(chunk, actual)
    if expected == base64.b64encode(actual.to_bytes(4, "big")).decode():
        return moto
    return build_error_response(
        400, "BadDigest", "The CRC32C you specified did not match the calculated one."
    )


def _get_full_object_parts(request):
    """Return the listed parts' bytes, or None for a composite checksum or an invalid request."""
    bucket = s3_backends[DEFAULT_ACCOUNT_ID]["aws"].buckets.get(parse_bucket_and_key(request)[0])
    upload = bucket and bucket.multiparts.get(request.args["uploadId"])
    if not upload or upload.metadata.get("x-amz-checksum-type") != "FULL_OBJECT":
        return None
    numbers = ElementTree.fromstring(request.data).findall(".//{*}PartNumber")
    parts = [upload.parts.get(int(number.text)) for number in numbers]
    return None if None in parts else (part.value for part in parts)


def build_error_response(status, code, message):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Response(body, status, content_type="application/xml")
