"""Reads compressed or plain files of any supported format as Arrow batches of text."""
