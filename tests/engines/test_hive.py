import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.engines import sample
from tests.engines.errors import QueryError

SCRIPT = """
-- A comment's quote, and its semicolon;
CREATE DATABASE smoke;

CREATE EXTERNAL TABLE smoke.a ({columns})
ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.avro.AvroSerDe'
WITH SERDEPROPERTIES ('avro.schema.literal' = '{literal}')
STORED AS INPUTFORMAT 'org.apache.hadoop.hive.ql.io.avro.AvroContainerInputFormat'
OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.avro.AvroContainerOutputFormat'
LOCATION '{url}/avro/';
CREATE EXTERNAL TABLE smoke.p (n bigint COMMENT 'a; b', moment timestamp)
STORED AS PARQUET LOCATION '{url}/parquet/';
"""


def test_hive_reads_through_its_own_serdes(hive, tmp_path):
    for name in ("avro", "parquet"):
        (tmp_path / name).mkdir()
    (tmp_path / "avro/0").write_bytes(sample.build_avro_file())
    pq.write_table(pa.table({"n": [1], "moment": [datetime(2024, 1, 2)]}), tmp_path / "parquet/0")
    columns = ", ".join(f"`{name}` {hive_type}" for name, hive_type in sample.COLUMNS.items())
    literal = json.dumps(sample.SCHEMA)
    hive.run(SCRIPT.format(columns=columns, literal=literal, url=tmp_path.as_uri()))

    assert hive.query("SELECT * FROM smoke.a") == [sample.ROW]
    assert hive.query("SELECT n, timestamp_seconds(0) FROM smoke.p") == [(1, datetime(1970, 1, 1))]
    # Spark's native reader would accept this timestamp.
    with pytest.raises(QueryError, match="ClassCastException"):
        hive.query("SELECT moment FROM smoke.p")
