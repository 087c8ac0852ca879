"""Writes a new project into a directory, without overwriting existing files."""

from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from os.path import lexists
from pathlib import Path

lazy import duckdb

from standpipe.sandbox import samples
from standpipe.scaffold import gitignore, templates
from standpipe.scaffold.answers import InitAnswers
from standpipe.storage import private

_SAMPLE_DAY_COUNT = 7


def write_project(answers: InitAnswers, directory: Path, dry_run: bool) -> dict[str, str]:
    """Write the project, and return "created", "extended" or "kept" for each relative path."""
    writers: dict[str, Callable[[Path], object]] = {
        name: partial(Path.write_bytes, data=data)
        for name, data in templates.render_files(answers, directory).items()
    }
    # An existing project gets no samples, because its pipelines would send them.
    if answers.is_local and not (directory / "prefect.yaml").exists():
        writers |= _get_sample_writers(answers, directory)
    changes = {name: "kept" if lexists(directory / name) else "created" for name in writers}
    if gitignore.is_read_by_git(
        gitignore_path := directory / gitignore.FILE_NAME
    ) and gitignore.list_missing_patterns(gitignore_path):
        changes[gitignore.FILE_NAME], writers[gitignore.FILE_NAME] = (
            "extended",
            gitignore.append_missing_patterns,
        )
    # Write prefect.yaml last, so that a rerun after a failure still counts as a new project.
    for name in sorted(writers, key=lambda file_name: file_name == "prefect.yaml"):
        if changes[name] != "kept" and not dry_run:
            if name == answers.warehouse:
                private.create_private_directory((directory / name).parent)
            else:
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
            writers[name](directory / name)
    return changes


def _get_sample_writers(
    answers: InitAnswers, directory: Path
) -> dict[str, Callable[[Path], object]]:
    """Return a writer for each sample file, by its relative path.

    Samples go only to default locations whose top-level directory does not exist yet.
    """
    writers: dict[str, Callable[[Path], object]] = {}
    is_single_source = answers.source_from in {None, "single"}
    if (
        "ingest" in answers.pipelines
        and answers.source == InitAnswers().source
        and is_single_source
    ):
        first_day = date.today() - timedelta(_SAMPLE_DAY_COUNT)
        writers[f"{answers.source}/Report.zip"] = lambda path: samples.write_report(
            path, first_day, _SAMPLE_DAY_COUNT, 2_000
        )
    if "export" in answers.pipelines and answers.export_table == InitAnswers().export_table:
        writers[answers.warehouse] = _write_sample_sessions
    if "fanout" in answers.pipelines:
        name = f"{answers.inbox}/{answers.units[0]}/Audience/audience.csv"
        writers[name] = lambda path: samples.write_audience(path, 1_000)
    return {
        name: writer
        for name, writer in writers.items()
        if not lexists(directory / Path(name).parts[0])
    }


def _write_sample_sessions(path: Path) -> None:

    with duckdb.connect(path) as database:
        database.execute("CREATE SCHEMA analytics")
        database.execute(f"CREATE TABLE analytics.ga_sessions_20260101 AS {samples.SESSIONS_SQL}")
    private.set_mode(path, private.FILE_MODE)
