"""The fault injection campaign, which docs/contributing/fault-campaign.md describes."""
