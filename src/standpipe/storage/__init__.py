"""Local directories, buckets and file servers behind one interface."""
