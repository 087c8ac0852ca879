"""Reads Parquet and Avro, the formats that declare their column types."""
