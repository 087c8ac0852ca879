"""The steps that send one source to one target, under that target's lease. Start at `sync`."""
