"""Sends files and queries to data extensions in any number of Marketing Cloud business units."""
