"""The Prefect flows, and the code that triggers, sizes and monitors them in production."""
