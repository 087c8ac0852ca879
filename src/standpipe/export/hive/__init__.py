"""Publishes exported files as a Hive table: the catalog, Glue, the DDL and the views."""
