"""The engine's logging configuration."""

import logging

from stamina.instrumentation import RetryDetails, set_on_retry_hooks

log = logging.getLogger(__name__)


def configure_logging(handler: logging.Handler) -> None:
    """Send Standpipe's log records, including retries, to `handler`.

    This replaces stamina's retry hooks, one of which would log the arguments of a retried call.
    The hooks and the logger are process-wide, so only entry points call this: commands and flows.
    """
    logger = logging.getLogger("standpipe")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)

    def log_retry(details: RetryDetails) -> None:
        log.info("%s Trying again in %.1f s.", details.caused_by, details.wait_for)

    set_on_retry_hooks([log_retry])
