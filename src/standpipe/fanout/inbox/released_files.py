"""Marks a file that `deliveries release` has put back in an inbox, to be appended with `afresh`."""

from standpipe.state.layout import StateDirectory
from standpipe.state.records import compute_fingerprint
from standpipe.storage.base import Location


def get_release_marker(state: Location, path: str) -> Location:
    """Return the location of the empty marker for the file at `path` below its inbox."""
    return state / StateDirectory.RELEASED / compute_fingerprint(path)
