"""The engines as fixtures. Each installs itself when first used.

In the rows of both, an array is a list, a struct is a tuple and a map is a dict.
A statement that fails raises `tests.engines.errors.QueryError`.
"""

import pytest


@pytest.fixture(scope="session")
def trino(aws, tmp_path_factory):
    """Trino over moto's Glue and S3, as the catalog `awsdatacatalog`: `query(sql)`."""
    from tests.engines.trino import start_trino

    with start_trino(tmp_path_factory.mktemp("trino"), aws) as engine:
        yield engine


@pytest.fixture(scope="session")
def hive(tmp_path_factory):
    """Hive's SerDes inside Spark, over file:// locations: `run(script)` and `query(sql)`."""
    from tests.engines.hive import start_hive

    with start_hive(tmp_path_factory.mktemp("hive")) as engine:
        yield engine
