"""Find, filter and order the files that an ingest run loads."""
