"""Trino and Hive's SerDes, which substitute for Athena and EMR. See fixtures.py."""
