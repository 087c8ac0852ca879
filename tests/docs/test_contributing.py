"""The code that CONTRIBUTING.md and the error tree name exists."""

import importlib
import pkgutil
import re

import standpipe
from standpipe import errors
from tests.docs.pages import PAGES
from tests.servers.tools import REPOSITORY

SOURCE_DIRECTORY = REPOSITORY / "src/standpipe"


def test_named_files_exist():
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", PAGES["CONTRIBUTING"].read_text())
    assert paths
    for path in paths:
        assert (SOURCE_DIRECTORY / path).exists() or (REPOSITORY / path).exists(), path


def test_steps_name_functions_of_their_files():
    steps = re.findall(r"\| `(\w+)` \| `(\S+\.py)` \|", PAGES["CONTRIBUTING"].read_text())
    assert steps
    for function_name, path in steps:
        assert f"def {function_name}(" in (SOURCE_DIRECTORY / path).read_text(), function_name


def list_subclass_names(base):
    subclasses = [cls for cls in base.__subclasses__() if cls.__module__.startswith("standpipe.")]
    return {base.__name__}.union(*map(list_subclass_names, subclasses))


def test_error_tree_lists_every_error_class():
    for module in pkgutil.walk_packages(standpipe.__path__, "standpipe."):
        importlib.import_module(module.name)
    assert set(re.findall(r"\w+Error", errors.__doc__)) == list_subclass_names(
        errors.StandpipeError
    )
