"""The Block type for a Marketing Cloud business unit's credentials."""

from prefect.blocks.core import Block
from prefect.blocks.system import Secret
from pydantic import HttpUrl

from standpipe.clients.sfmc.credentials import UnitCredentials


class MarketingCloudUnit(Block, UnitCredentials):
    """The credentials of the installed package for one Marketing Cloud business unit.

    Example:
        Load a stored unit:
        ```python
        from standpipe.blocks import MarketingCloudUnit

        unit = MarketingCloudUnit.load("BLOCK_NAME")
        ```
    """

    _block_type_name = "Marketing Cloud Unit"
    _block_type_slug = "standpipe-marketing-cloud-unit"
    _logo_url = Secret._logo_url
    _documentation_url = HttpUrl("https://developer.salesforce.com/docs/marketing/marketing-cloud")
