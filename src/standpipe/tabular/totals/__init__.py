"""Recognizes totals rows by their labels and their sums."""
