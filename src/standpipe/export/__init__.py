"""Syncs warehouse tables, including nested ones, to S3 for Athena and Hive."""
