"""Reads JSON arrays, JSON Lines and single-list envelopes as rows."""
