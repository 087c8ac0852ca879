"""Helpers for a flow's spec: saved Blocks and storage settings."""

import uuid

from standpipe.blocks import MarketingCloudUnit


def save_block(block, name=None):
    block.save(name := name or f"block-{uuid.uuid4().hex}", overwrite=True)
    return name


def get_storage_settings(warehouse):
    return {"warehouse": warehouse.url, "state": warehouse.state}


def save_unit_blocks(account):
    return {
        name: save_block(MarketingCloudUnit(**unit.credentials))
        for name, unit in account.units.items()
    }
