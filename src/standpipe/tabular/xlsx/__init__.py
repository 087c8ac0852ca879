"""Reads one sheet of an Excel workbook as CSV."""
