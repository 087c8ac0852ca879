"""Parses prefect.yaml, and keeps the line number of each value."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Final

import yaml

from standpipe.errors import ConfigError

YamlPath = Sequence[str | int]

UNSET_VARIABLE: Final = r"\{\{\s*\$(\w+)\s*\}\}"
"""Matches an environment variable's placeholder that remains after substitution."""
_MERGE_KEY = "<<"


class BadYamlError(ConfigError):
    """prefect.yaml is not valid YAML, or has no `deployments` list."""

    def __init__(self, path: Path, line_number: int, reason: str) -> None:
        super().__init__(f"{path}:{line_number}: {reason}")
        self.line_number, self.reason = line_number, reason


class PrefectYaml:
    """A parsed prefect.yaml, with its node tree for looking up line numbers."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise ConfigError(
                f"There is no {path}. Run the command in its directory, or pass its path as --file."
            )
        try:
            text = path.read_bytes()
            self._root: Any = yaml.compose(text, yaml.SafeLoader)
            self.values = yaml.safe_load(text)
        except yaml.MarkedYAMLError as error:  # its full text quotes the line
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            raise BadYamlError(path, line_number, f"Invalid YAML: {error.problem}.") from None
        except (yaml.YAMLError, ValueError) as error:
            raise BadYamlError(path, 1, f"Invalid YAML: {error}.") from None
        if not (isinstance(self.values, dict) and isinstance(self.values.get("deployments"), list)):
            raise BadYamlError(path, 1, "The file must have a list named `deployments`.")

    @property
    def deployments(self) -> list[Any]:
        """The entries of the `deployments` list, not yet validated."""
        entries: list[Any] = self.values["deployments"]
        return entries

    def get_line_number(self, yaml_path: YamlPath) -> int:
        """Return the line number of `yaml_path`, or of its nearest ancestor that exists.

        For a value that comes from an anchor, this is the line where the anchor defines it.
        """
        node = marker_node = self._root
        for key in yaml_path:
            match = next((nodes for name, *nodes in _list_children(node) if name == key), None)
            if not match:
                break
            marker_node, node = match
        return int(marker_node.start_mark.line) + 1

    def find_duplicate_keys(self) -> Iterator[tuple[str, int]]:
        """Yield the name and line number of each key that its mapping already has."""
        pending, visited_ids = [self._root], set()
        while pending:
            if id(node := pending.pop()) in visited_ids:
                continue
            visited_ids.add(id(node))
            if isinstance(node, yaml.SequenceNode):
                pending += node.value
            elif isinstance(node, yaml.MappingNode):
                names = [key.value for key, _ in node.value]
                for index, (key, value) in enumerate(node.value):
                    pending.append(value)
                    if key.value in names[:index]:
                        yield key.value, key.start_mark.line + 1


def format_suggestion(value: object, choices: Sequence[str]) -> str:
    """Return a sentence that suggests the closest of `choices`, or "" if none is close."""
    matches = get_close_matches(str(value).lower().replace("-", "_"), choices, 1)
    return f" Did you mean {matches[0]}?" if matches else ""


def _list_children(node: yaml.Node) -> Iterator[tuple[str | int, yaml.Node, yaml.Node]]:
    """Yield each child's key or index, the node that marks its position, and its value.

    Merged children come last.
    """
    if isinstance(node, yaml.SequenceNode):
        yield from ((index, item, item) for index, item in enumerate(node.value))
    elif isinstance(node, yaml.MappingNode):
        yield from ((key.value, key, value) for key, value in node.value)
        for merged in (value for key, value in node.value if key.value == _MERGE_KEY):
            for mapping in merged.value if isinstance(merged, yaml.SequenceNode) else [merged]:
                yield from _list_children(mapping)
