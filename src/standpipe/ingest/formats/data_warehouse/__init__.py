"""Read Adobe Analytics Data Warehouse reports as typed columns."""
