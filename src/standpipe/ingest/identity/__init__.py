"""Recognize duplicates, partial uploads and later versions of a delivery."""
