"""Load Adobe Analytics Data Warehouse deliveries into a warehouse table."""
