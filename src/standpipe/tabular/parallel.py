"""An ordered parallel map for streams of batches. It uses threads, as Arrow releases the GIL."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from standpipe.storage.base import ROW_THREAD_COUNT


def map_in_order[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Apply `function` to `items` on a thread pool, and yield the results in order.

    At most `ROW_THREAD_COUNT` items are read ahead of the result that is awaited, and each item is
    released once it is processed, so memory stays bounded.
    """
    # `Executor.map` keeps references to its latest arguments. So each item is passed in a list
    # that the worker empties, and is wrapped by `map`, which has no loop variable to keep it.
    wrapped_items = map(lambda item: [item], items)  # noqa: C417
    with ThreadPoolExecutor(ROW_THREAD_COUNT, "standpipe-rows") as pool:
        yield from pool.map(
            lambda wrapped: function(wrapped.pop()), wrapped_items, buffersize=ROW_THREAD_COUNT
        )
