import weakref
from itertools import count

import pytest

from standpipe.storage.base import ROW_THREAD_COUNT
from standpipe.tabular.parallel import map_in_order


class Chunk:
    """An object that supports weak references."""


def test_map_in_order_reads_bounded_number_of_items_ahead():
    items = count()
    results = map_in_order(str, items)
    assert [next(results) for _ in range(10)] == list(map(str, range(10)))
    assert next(items) == 10 + ROW_THREAD_COUNT


def test_map_in_order_releases_processed_items():
    references = map_in_order(weakref.ref, (Chunk() for _ in range(20)))
    assert [reference() for reference in references] == [None] * 20


def test_map_in_order_yields_earlier_results_before_error():
    results = map_in_order(int, ["1", "invalid", "3"])
    assert next(results) == 1
    with pytest.raises(ValueError, match="invalid"):
        next(results)
