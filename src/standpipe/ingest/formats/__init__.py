"""The file formats that an ingest reads."""
