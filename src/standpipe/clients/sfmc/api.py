"""REST and SOAP client that counts its calls, because API calls are a paid quota."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from xml.etree import ElementTree

import httpx

from standpipe.clients.sfmc import soap
from standpipe.clients.sfmc.request_results import TooLargeError
from standpipe.clients.sfmc.responses import ErrorKind, classify_error, parse_json_object
from standpipe.clients.sfmc.scopes import READ_SCOPES, WRITE_SCOPES
from standpipe.clients.sfmc.session import AccessToken, InDoubtError, StreamingBody, UnitSession
from standpipe.errors import StandpipeError


class ApiClient:
    """Makes the API calls of one unit of work through `session`, and counts them."""

    def __init__(self, session: UnitSession) -> None:
        self.session = session
        self.call_count = 0
        self.on_untracked_request: Callable[[], None] | None = None
        """Called when a failed attempt may have queued rows under an id that is not known."""
        self._count_lock = threading.Lock()

    def call_rest(
        self,
        method: str,
        path: str,
        body: StreamingBody | dict[str, Any] | None = None,
        at_most_once: bool = False,
        scopes: frozenset[str] | None = None,
        queues_rows: bool = False,
    ) -> httpx.Response:
        """Make a call that needs `scopes`, by default those to read or write data extensions."""

        def build_request(token: AccessToken) -> httpx.Request:
            build, url = self.session.tenant.http.build_request, token.rest_url + path
            headers = {"Authorization": f"Bearer {token.value}"}
            if not isinstance(body, StreamingBody):
                return build(method, url, headers=headers, json=body)
            headers |= {"Content-Type": "application/json", "Content-Length": str(body.size)}
            return build(method, url, headers=headers, content=body.iter_chunks())

        if scopes is None:
            scopes = READ_SCOPES if method == "GET" else WRITE_SCOPES
        on_doubt = self.on_untracked_request if queues_rows else None
        return self.session.send_with_retries(
            build_request, self._count_call, at_most_once, scopes, on_doubt
        )

    def get_json(self, path: str, action: str) -> dict[str, Any]:
        """Return the JSON of a GET. Under HTTP 200, the caller must check `resultMessages`."""
        response = self.call_rest("GET", path)
        return (
            parse_json_object(response)
            if response.is_success
            else self.require_success(response, action)
        )

    def require_success(self, response: httpx.Response, action: str) -> dict[str, Any]:
        """Return the JSON of a response that reports no error.

        Raises:
            StandpipeError: If the call was not applied.
            InDoubtError: If the error is not recognized, so the call may have been applied.
        """
        if not (error := classify_error(response)):
            return parse_json_object(response)
        if error.kind is ErrorKind.UNRECOGNIZED:
            raise InDoubtError(
                f"Marketing Cloud gave an unrecognized reply ({error}) to the call to {action} in "
                f"{self.session.name}. Run again."
            )
        raise StandpipeError(
            f"Marketing Cloud refused to {action} in {self.session.name} ({error})."
        )

    def require_rows_accepted(self, response: httpx.Response, key: str) -> dict[str, Any]:
        """Like `require_success`, but raise `TooLargeError` if a smaller request may succeed."""
        error = classify_error(response)
        if error and error.kind is ErrorKind.REFUSED:
            is_confirmed = error.status == 413
            if is_confirmed or error.mentions_size:
                raise TooLargeError(str(error), is_confirmed)
        return self.require_success(response, f"accept rows for {key}")

    def retrieve_objects(
        self, object_type: str, properties: list[str], where: tuple[str, str] | None = None
    ) -> Iterator[ElementTree.Element]:
        """Yield the results of a SOAP Retrieve, requesting each page on demand."""

        def build_request(continuation_id: str | None, token: AccessToken) -> httpx.Request:
            return self.session.tenant.http.build_request(
                "POST",
                f"{token.soap_url}/Service.asmx",
                headers={"Content-Type": "text/xml", "SOAPAction": "Retrieve"},
                content=soap.build_retrieve(
                    token.value, object_type, properties, where, continuation_id
                ),
            )

        action, continuation_id = f"retrieve {object_type}", None
        while True:
            next_request = partial(build_request, continuation_id)
            response = self.session.send_with_retries(
                next_request, self._count_call, False, READ_SCOPES
            )
            self.require_success(response, action)
            results, continuation_id = soap.parse_page(response, f"{action} in {self.session.name}")
            yield from results
            if not continuation_id:
                return

    def _count_call(self) -> None:
        with self._count_lock:
            self.call_count += 1
