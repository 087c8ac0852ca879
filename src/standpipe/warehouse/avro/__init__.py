"""Avro schema conversion, and a columnar Avro writer."""
