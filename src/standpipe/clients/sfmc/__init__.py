"""The Salesforce Marketing Cloud client."""
