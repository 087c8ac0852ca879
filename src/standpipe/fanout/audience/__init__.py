"""The known contents of a target: its snapshot, its mirror members and its append log."""
