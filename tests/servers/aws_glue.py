"""Adds Glue's limits, versions, small pages and partial failures. It runs in moto's process."""

import io
import json
import re
import threading

import botocore.session
from werkzeug import Response

SERVICE_MODEL = botocore.session.get_session().get_service_model("glue")
JSON_CONTENT_TYPE = "application/x-amz-json-1.1"
PAGE_SIZE = 3
# For each batch write: its list's key, and the key of an item's values in the request and in
# `Errors`.
BATCH_KEYS_BY_OPERATION = {
    "BatchCreatePartition": ("PartitionInputList", "Values", "PartitionValues"),
    "BatchUpdatePartition": ("Entries", "PartitionValueList", "PartitionValueList"),
    "BatchDeletePartition": ("PartitionsToDelete", "Values", "PartitionValues"),
}
PARTITION_ERROR = {
    "ErrorCode": "InternalServiceException",
    "ErrorMessage": "Internal service error.",
}
# Glue returns these even if they were never set, and Trino fails without them.
DESCRIPTOR_DEFAULTS = {"NumberOfBuckets": 0, "Compressed": False, "StoredAsSubDirectories": False}

# Makes a version check and the following write atomic.
lock = threading.Lock()


def get_table_name(arguments):
    if "TableInput" in arguments:
        return arguments["TableInput"].get("Name")
    return arguments.get("TableName") or (
        arguments.get("Name") if "DatabaseName" in arguments else None
    )


def handle_request(moto, request, operation, failing_values):
    def call_moto(name, parameters):
        body = json.dumps(parameters).encode()
        overrides = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        overrides["HTTP_X_AMZ_TARGET"] = f"AWSGlue.{name}"
        return Response.from_app(moto, request.environ | overrides, buffered=True)

    arguments, extra_fields = json.loads(request.data, object_hook=add_descriptor_defaults), {}
    if violation := next(
        find_violations(arguments, SERVICE_MODEL.operation_model(operation).input_shape), None
    ):
        return build_error_response(400, "ValidationException", violation)
    if operation == "GetPartitions":
        arguments["MaxResults"] = min(PAGE_SIZE, arguments.get("MaxResults", PAGE_SIZE))
    elif operation == "BatchGetPartition":
        extra_fields = {"UnprocessedKeys": []}
    elif operation in BATCH_KEYS_BY_OPERATION:
        extra_fields = {
            "Errors": remove_failing_partitions(
                arguments, failing_values, *BATCH_KEYS_BY_OPERATION[operation]
            )
        }
    with lock:
        if operation == "UpdateTable" and "VersionId" in arguments:
            table_response = call_moto(
                "GetTable",
                {"DatabaseName": arguments["DatabaseName"], "Name": get_table_name(arguments)},
            )
            if table_response.status_code != 200:
                return table_response
            if json.loads(table_response.data)["Table"]["VersionId"] != arguments["VersionId"]:
                return build_error_response(
                    400, "ConcurrentModificationException", "The table has changed."
                )
        response = call_moto(operation, arguments)
    if response.status_code != 200:
        return response
    result = json.loads(response.data or "{}")
    for key, items in extra_fields.items():
        result[key] = result.get(key, []) + items
    if operation == "GetTable" and "aws-sdk-java" in request.user_agent.string:
        # Athena runs a view that has no owner, but Trino does not. Other clients see none.
        result["Table"].setdefault("Owner", "tests")
    return Response(json.dumps(result), content_type=JSON_CONTENT_TYPE)


def add_descriptor_defaults(json_object):
    if isinstance(descriptor := json_object.get("StorageDescriptor"), dict):
        json_object["StorageDescriptor"] = DESCRIPTOR_DEFAULTS | descriptor
    return json_object


def remove_failing_partitions(arguments, failing_values, items_key, values_key, error_key):
    """Remove the failing partitions from a batch, and return their errors."""
    failing_items = [
        item
        for item in arguments[items_key]
        if failing_values.intersection(item.get(values_key, ()))
    ]
    arguments[items_key] = [item for item in arguments[items_key] if item not in failing_items]
    return [{error_key: item[values_key], "ErrorDetail": PARTITION_ERROR} for item in failing_items]


def find_violations(value, shape, path=""):
    """Yield each violated limit of botocore's Glue model, whose client checks only minimums."""
    limit, pattern = shape.metadata.get("max"), shape.metadata.get("pattern", "")
    if limit is not None and (value if isinstance(value, int | float) else len(value)) > limit:
        yield f"Value at '{path}' is over the limit of {limit}."
    if shape.type_name == "structure":
        for name in value.keys() & shape.members.keys():
            yield from find_violations(
                value[name], shape.members[name], f"{path}.{name}".lstrip(".")
            )
    elif shape.type_name == "list":
        for index, item in enumerate(value):
            yield from find_violations(item, shape.member, f"{path}.{index}")
    elif shape.type_name == "map":
        for key, item in value.items():
            yield from find_violations(key, shape.key, f"{path}.key")
            yield from find_violations(item, shape.value, f"{path}.{key}")
    elif pattern.startswith(r"[\u0020-\uD7FF"):
        # Glue's text patterns use Java syntax, with surrogate pairs for the supplementary planes.
        pattern = pattern.replace(r"\uD800\uDC00-\uDBFF\uDFFF", r"\U00010000-\U0010FFFF")
        if not re.fullmatch(pattern, value):
            yield f"Value at '{path}' holds a line break or another control character."


def build_error_response(status, code, message):
    body = json.dumps({"__type": code, "Message": message})
    return Response(body, status, content_type=JSON_CONTENT_TYPE)
