"""Prefect Block types for Standpipe's secrets."""

from standpipe.blocks.logins import FtpLogin, SftpLogin
from standpipe.blocks.marketing_cloud import MarketingCloudUnit

__all__ = ["FtpLogin", "MarketingCloudUnit", "SftpLogin"]
