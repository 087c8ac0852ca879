"""Reload and retract deliveries from the archive."""
