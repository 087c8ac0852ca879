"""The state store: records, leases, retention, the journal and the run history."""
