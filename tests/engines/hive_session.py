"""Runs each POSTed statement in one Spark session: `hive_session.py HOST PORT JAVA_OPTION...`.

It runs in Spark's virtual environment, and its JVM exits with it.
"""

import pickle
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from pyspark.sql import SparkSession


def start_spark(host, java_options):
    settings = {
        "spark.driver.bindAddress": host,
        "spark.driver.host": host,
        "spark.driver.extraJavaOptions": " ".join(java_options),
        "spark.driver.memory": "2g",
        "spark.hadoop.javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        "spark.local.dir": str(Path("scratch").absolute()),
        "spark.hadoop.hive.exec.scratchdir": str(Path("hive").absolute()),
        # Spark would read Parquet with its own, more lenient reader. Avro always uses Hive's.
        "spark.sql.hive.convertMetastoreParquet": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings)
    spark = spark.enableHiveSupport().getOrCreate()
    spark.sql("SHOW DATABASES").collect()  # the metastore starts only when first used
    return spark


def to_builtin_types(value):
    match value:
        case tuple():
            return tuple(map(to_builtin_types, value))
        case list():
            return list(map(to_builtin_types, value))
        case dict():
            return {to_builtin_types(key): to_builtin_types(item) for key, item in value.items()}
        case bytearray():
            return bytes(value)
    return value


class StatementHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        sql = self.rfile.read(int(self.headers["Content-Length"])).decode()
        try:
            status, body = 200, pickle.dumps(to_builtin_types(spark.sql(sql).collect()))
        except Exception as error:
            status, body = 400, f"{type(error).__name__}: {error}"[:3000].encode()
        self.send_response_only(status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    host, port, *java_options = sys.argv[1:]
    spark = start_spark(host, java_options)
    HTTPServer((host, int(port)), StatementHandler).serve_forever()
