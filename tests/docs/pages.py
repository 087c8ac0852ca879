"""Extract the manual's code blocks and commands, as a reader would copy them."""

import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

from tests.servers.tools import REPOSITORY

PAGES = {path.stem: path for path in [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]}


def parse_tokens(page):
    block_tokens = MarkdownIt("commonmark").enable("table").parse(Path(PAGES[page]).read_text())
    return [token for block in block_tokens for token in (block, *(block.children or []))]


def list_code_blocks(page, *languages):
    return [
        token for token in parse_tokens(page) if token.type == "fence" and token.info in languages
    ]


def parse_steps(block):
    """Return each command of `block`, with its expected output if it is a console block."""
    text = block.content.replace("\\\n", "")
    if block.info == "sh":
        return [(line, None) for line in text.splitlines()]
    return [step.partition("\n")[::2] for step in re.split(r"(?m)^\$ ", text)[1:]]


def parse_arguments(line):
    """Return the arguments of the `standpipe` command in a shell line, or None if it has none."""
    match = re.match(r"(?:\w+=\S+ )*standpipe (.*?)(?: [&>].*)?$", line)
    return match and shlex.split(match[1], comments=True)
