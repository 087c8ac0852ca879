"""The import route: a CSV file that is uploaded to a File Location and imported."""
