"""The record of each pipeline's last run, and of the failures that no later run has resolved."""
