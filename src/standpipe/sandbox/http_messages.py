"""The HTTP request and response types that the endpoints use."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn
from urllib.parse import parse_qsl

JsonObject = dict[str, Any]

GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

# Reported by other clients; Salesforce's own figure is not known.
MAX_BODY_BYTES = 5_900_000
# Invented: the largest page in a recording is assumed to be the limit, for results too.
MAX_PAGE_SIZE = 2500


@dataclass(frozen=True)
class HttpResponse:
    """A response. A `body` that is not a string is sent as JSON."""

    body: JsonObject | list[JsonObject] | str
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    media_type: str = "application/json"


# A sentinel: reset the connection instead of responding.
CONNECTION_RESET = HttpResponse("", 0)


class SimulatedHttpError(Exception):
    """Ends a call early with the error response that it carries."""

    def __init__(self, response: HttpResponse) -> None:
        super().__init__(response.status)
        self.response = response


def build_error_body(code: int, message: str) -> JsonObject:
    """Return the JSON body of a REST error."""
    return {"message": message, "errorcode": code, "documentation": ""}


def build_error_response(status: int, code: int, message: str) -> HttpResponse:
    """Return a REST error response with the HTTP `status` and the error `code`."""
    return HttpResponse(build_error_body(code, message), status)


def raise_rest_error(status: int, code: int, message: str) -> NoReturn:
    """Fail the call with a REST error response."""
    raise SimulatedHttpError(build_error_response(status, code, message))


@dataclass(frozen=True)
class PageRequest:
    """The requested page of a listing. `number` counts from 1."""

    number: int
    size: int

    def get_indices(self, item_count: int) -> range:
        """Return the indices on this page, in a listing of `item_count` items."""
        return range(item_count)[(self.number - 1) * self.size : self.number * self.size]


@dataclass(frozen=True)
class HttpRequest:
    """A request. `target` includes the query string, and the header names are lowercase."""

    method: str
    target: str
    headers: Mapping[str, str]
    body: bytes

    @property
    def path(self) -> str:
        """`target` without its query string."""
        return self.target.partition("?")[0]

    def parse_json_object(self, max_bytes: int = MAX_BODY_BYTES) -> JsonObject:
        """Return the body as a JSON object, or fail the call with HTTP 400."""
        if not isinstance(document := self.parse_json(max_bytes), dict):
            raise_rest_error(
                400, 10004, "JSON Deserialization Exception: the body is not a JSON object."
            )
        return document

    def parse_json(self, max_bytes: int) -> object:
        """Parse the body, keeping each number as the text that was sent. None if it is not JSON."""
        # Invented: these messages, and the entire response to a body that is too large.
        if len(self.body) > max_bytes:
            raise_rest_error(413, 10000, f"The request body exceeds {max_bytes} bytes.")
        if not self.headers.get("content-type", "").lower().startswith("application/json"):
            raise_rest_error(415, 10000, "The content type must be application/json.")
        try:
            return json.loads(
                self.body.decode(), parse_int=str, parse_float=str, parse_constant=_reject_constant
            )
        except ValueError, RecursionError:
            return None

    def parse_page(self, default_size: int, prefix: str = "$") -> PageRequest:
        """Return the page that the query parameters, whose names start with `prefix`, request."""
        size = self._parse_positive_int(f"{prefix}pageSize", default_size)
        return PageRequest(self._parse_positive_int(f"{prefix}page", 1), min(size, MAX_PAGE_SIZE))

    def get_parameter(self, name: str) -> str | None:
        """Return the query parameter `name`, or None."""
        return dict(parse_qsl(self.target.partition("?")[2])).get(name)

    def _parse_positive_int(self, name: str, default: int) -> int:
        text = self.get_parameter(name) or str(default)
        if not re.fullmatch(r"[1-9][0-9]{0,9}", text):
            raise_rest_error(
                400, 10005, f"{name} must be a positive integer."
            )  # Invented: the text.
        return int(text)


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
