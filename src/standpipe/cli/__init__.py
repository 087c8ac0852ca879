"""The command-line interface.

Commands import their pipeline only when they run, so that `--help` is fast.
"""
