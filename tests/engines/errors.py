class QueryError(Exception):
    """An engine rejected a statement, or failed while executing it."""
