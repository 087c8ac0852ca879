"""BigQuery, and DuckDB as the embedded default, behind one interface."""
