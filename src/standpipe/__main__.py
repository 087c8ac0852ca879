"""The entry point of the `standpipe` command and of `python -m standpipe`."""

import sys

# Lazy, so that an interrupt during the import is handled below.
lazy from standpipe.cli.main import main as run_cli


def main() -> None:
    """Run the CLI, and exit with code 130 on an interrupt that no command handles."""
    try:
        run_cli()
    except KeyboardInterrupt:  # before a command starts, or while it reports an interrupt
        sys.exit(130)


if __name__ == "__main__":
    main()
