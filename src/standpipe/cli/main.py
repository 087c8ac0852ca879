"""The entry point of the `standpipe` command."""

import gc
import io
import json
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Any, Literal

from cyclopts import App, CycloptsError, Group

from standpipe.cli import output
from standpipe.cli.checks import check, validate
from standpipe.cli.deliveries import deliveries
from standpipe.cli.demo.command import demo
from standpipe.cli.init import init
from standpipe.cli.pandas_blocker import block_pandas_import, may_need_pandas
from standpipe.cli.pipelines import export, fanout, ingest, preview
from standpipe.cli.production import automations, blocks, bridge
from standpipe.cli.run import run as run_deployment
from standpipe.cli.sandbox import sandbox
from standpipe.cli.status import status
from standpipe.errors import (
    ConfigError,
    StandpipeError,
    format_error,
    format_traceback,
    format_unexpected_error,
)
from standpipe.runtime.results import ExitCode

_INTERRUPTED_EXIT_CODE = 130
_INTERRUPTED_MESSAGE = "Stopped. Run the same command again to resume."

app = App(
    name="standpipe",
    help="Move marketing data. Every row arrives once, or the run says which did not and why.\n\n"
    "$ standpipe init\n\n$ standpipe ingest Report.zip --table adobe.pages",
    help_format="plaintext",
    version=lambda: metadata.version("standpipe"),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print the shell completion script for commands and options.

    Save it, and source it from ~/.bashrc, from ~/.zshrc after compinit, or from config.fish.

    $ standpipe completion bash > ~/.standpipe.bash

    Parameters
    ----------
    shell
        The shell that the script is for.
    """
    print(app.generate_completion(shell=shell))
    if shell == "zsh":  # the generated script otherwise works only as a file on fpath
        print("compdef _cyclopts_standpipe standpipe")


_COMMANDS_BY_GROUP: dict[str, list[Any]] = {
    "Start": [init, demo, sandbox, completion],
    "Move data": [ingest, export, fanout, run_deployment, preview],
    "Operate": [status, deliveries, validate, check],
    "Set up production": [blocks, automations, bridge],
}
for index, (title, commands) in enumerate(_COMMANDS_BY_GROUP.items()):
    group = Group(title, sort_key=index)
    for command in commands:
        if isinstance(command, App):
            command.group = group
            app.command(command)
        else:
            app.command(command, group=group)


def main() -> None:
    """Configure the process, run the command in `sys.argv`, and exit with its exit code."""
    # Collect rarely: imports allocate many objects but no garbage, and rows are not Python objects.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop_signal) is signal.SIG_DFL:  # keep nohup's SIG_IGN
            signal.signal(stop_signal, signal.default_int_handler)
    arguments = sys.argv[1:]
    if not may_need_pandas(arguments):
        block_pandas_import()
    exit_code = run_command(arguments)
    gc.freeze()  # skips the collection of every module's objects at exit
    sys.exit(exit_code)


def run_command(arguments: Sequence[str]) -> int:
    """Run the command in `arguments`, print any error, and return the exit code."""
    try:
        _, commands, _ = app.parse_commands(arguments)
        output.set_current_command(commands[-1])
        return int(app(arguments, exit_on_error=False, print_error=False) or 0)
    except CycloptsError as error:
        # Cyclopts quotes the unexpected argument, which may be a URL with a password.
        return _report_failure(
            re.sub(r"[^\s'\"]*:\S*@", "...@", str(error)), ExitCode.USAGE_ERROR, arguments
        )
    except ConfigError as error:
        return _report_failure(str(error), ExitCode.USAGE_ERROR, arguments)
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.FAILED
    except (StandpipeError, OSError) as error:
        return _report_failure(format_error(error), ExitCode.FAILED, arguments)
    except Exception as error:
        print(format_traceback(error), file=sys.stderr)
        return _report_failure(format_unexpected_error(error), ExitCode.FAILED, arguments)
    except KeyboardInterrupt as interrupt:
        return _report_failure(
            str(interrupt) or _INTERRUPTED_MESSAGE, _INTERRUPTED_EXIT_CODE, arguments, label=""
        )


def _report_failure(
    message: str, exit_code: int, arguments: Sequence[str], label: str = "Error: "
) -> int:
    """Print `message` to stderr, and with --json also to stdout. Return `exit_code`."""
    output.print_message(label + " ".join(message.splitlines()))
    if "--json" in arguments:
        print(json.dumps({"status": int(exit_code), "problem": message}))
    return int(exit_code)
