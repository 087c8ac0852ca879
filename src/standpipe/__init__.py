"""Prefect flows that move marketing data."""
