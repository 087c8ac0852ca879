"""The test-side client that reads recorded S3 and Glue calls and injects faults."""

import httpx

# No bucket can have this name.
CONTROL_PATH = "/_guard/"


class AwsGuard:
    def __init__(self, url):
        self._client = httpx.Client(base_url=url + CONTROL_PATH, timeout=60, trust_env=False)

    def list_calls(self):
        """Return (operation, S3 key or Glue table or None) for every call since the reset."""
        return [tuple(call) for call in self._send_action("calls")]

    def fail_partitions(self, values):
        """Make later batch writes fail for only the partitions that have one of `values`."""
        self._send_action(
            "fail_partitions", values=[values] if isinstance(values, str) else list(values)
        )

    def refuse(self, operation, after=0):
        """Allow `after` more calls of an operation such as "PutObject", and deny the rest."""
        self._send_action("refuse", operation=operation, after=after)

    def lose_reply(self, operation):
        """Apply the next call of a Glue operation, but respond with HTTP 500."""
        self._send_action("lose_reply", operation=operation)

    def reset(self):
        self._send_action("reset")

    def close(self):
        self._client.close()

    def _send_action(self, action, **arguments):
        response = self._client.post(action, json=arguments)
        if response.is_error:
            raise ValueError(response.text)
        return response.json()
