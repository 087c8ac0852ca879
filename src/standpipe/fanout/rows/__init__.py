"""A source's rows: spooled once, mapped to fields and validated."""
