"""Reads delimited text: delimiter and header detection, chunking and parsing."""
