"""Stage deliveries, resolve their overlaps and commit them with the ledger."""
