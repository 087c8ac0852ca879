"""Sends the files of an inbox, with their settings, receipts and quarantine."""
