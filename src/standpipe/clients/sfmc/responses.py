"""Classify Marketing Cloud's error responses by code, for both REST error formats and SOAP."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, override
from xml.etree import ElementTree

import httpx

_NOT_FOUND_CODE, _NOT_FOUND_RESULT_CODE = 30003, "CustomObjectNotFound"
_RUNTIME_ERROR_CODE = 30000
_THROTTLING_CODES = {50100, 50200, 50300}
_SOAP_THROTTLING_CODE = "17"
# Validation, permission, method and state errors, which precede any write.
_REFUSAL_CODES = {*range(10000, 10007), *range(20000, 20003), 30001, 30002, 30004}
_REFUSAL_STATUSES = {403, 413, 415}
_SIZE_HINT = re.compile(r"too (large|big|many)|exceed|maximum|limit|at most", re.IGNORECASE)
_RESULT_CODE = re.compile(r"\w{1,64}", re.ASCII)


class ErrorKind(Enum):
    """The category of an error response, which says whether the call may have been applied."""

    THROTTLED = auto()
    """The call was not applied, and may be retried after a delay."""
    UNAUTHORIZED = auto()
    """The call was not applied, because the token has expired or lacks a scope."""
    NOT_FOUND = auto()
    REFUSED = auto()
    """The call was not applied."""
    SERVER_ERROR = auto()
    """The call may have been applied, and another attempt may succeed."""
    UNRECOGNIZED = auto()
    """The call may have been applied."""


@dataclass(frozen=True)
class ErrorResponse:
    """The category, HTTP status and error code of an error response."""

    kind: ErrorKind
    status: int
    code: int | str | None = None
    mentions_size: bool = False
    """Whether the message suggests an oversized request, for which no code is documented."""

    @override
    def __str__(self) -> str:
        """Format the status and the code. The message is omitted, since it may quote a row."""
        return f"HTTP {self.status}" + ("" if self.code is None else f", code {self.code}")


def parse_json_object(response: httpx.Response) -> dict[str, Any]:
    """Return the JSON object in `response`, or an empty one if it has any other body."""
    try:
        body = response.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def parse_xml(response: httpx.Response) -> ElementTree.Element | None:
    """Return the root element of `response`, or None if its body is not well-formed XML."""
    try:
        return ElementTree.fromstring(response.content)
    except ElementTree.ParseError:
        return None


def classify_error(response: httpx.Response) -> ErrorResponse | None:
    """Return the error that `response` reports, or None. An error can come with HTTP 200."""
    status = response.status_code
    if status == 500 and (fault := _classify_soap_fault(response)):
        return fault
    body = parse_json_object(response)
    if result_error := _find_result_error(body):
        raw_code, message = str(result_error.get("resultCode", "")), result_error.get("message")
        code = raw_code if _RESULT_CODE.fullmatch(raw_code) else None
        kind = _classify_rest_error(status, code, is_result_message=True)
        return ErrorResponse(kind, status, code, _mentions_size(message))
    if response.is_success:
        return None
    error_code = body["errorcode"] if isinstance(body.get("errorcode"), int) else None
    kind = _classify_rest_error(status, error_code, is_result_message=False)
    return ErrorResponse(kind, status, error_code, _mentions_size(body.get("message")))


def is_not_found(response: httpx.Response) -> bool:
    """Return whether `response` has a not-found error code."""
    error = classify_error(response)
    return error is not None and error.kind is ErrorKind.NOT_FOUND


def _classify_rest_error(status: int, code: int | str | None, is_result_message: bool) -> ErrorKind:
    if status == 429 or code in _THROTTLING_CODES:
        return ErrorKind.THROTTLED
    if status == 401:
        return ErrorKind.UNAUTHORIZED
    if status >= 500 or status == 408 or code == _RUNTIME_ERROR_CODE:
        return ErrorKind.SERVER_ERROR
    if (status, code) == (404, _NOT_FOUND_CODE) or code == _NOT_FOUND_RESULT_CODE:
        return ErrorKind.NOT_FOUND
    is_refusal = code in _REFUSAL_CODES or (is_result_message and status == 400)
    return (
        ErrorKind.REFUSED if is_refusal or status in _REFUSAL_STATUSES else ErrorKind.UNRECOGNIZED
    )


def _find_result_error(body: dict[str, Any]) -> dict[str, Any] | None:
    messages = body.get("resultMessages")
    if not isinstance(messages, list):
        return None
    for message in messages:
        if isinstance(message, dict) and message.get("resultClass") == "Error":
            return message
    return None


def _mentions_size(message: object) -> bool:
    return bool(_SIZE_HINT.search(str(message)))


def _classify_soap_fault(response: httpx.Response) -> ErrorResponse | None:
    document = parse_xml(response)
    fault = None if document is None else document.find(".//{*}Fault")
    if fault is None:
        return None
    if fault.findtext(".//{*}apifault/{*}Code") == _SOAP_THROTTLING_CODE:
        return ErrorResponse(ErrorKind.THROTTLED, response.status_code, _SOAP_THROTTLING_CODE)
    code = fault.findtext("{*}faultcode", "").rpartition(":")[2]
    kind = {"Security": ErrorKind.UNAUTHORIZED, "Client": ErrorKind.REFUSED}.get(code)
    return ErrorResponse(kind, response.status_code, code) if kind else None
