"""The `init` command, which writes a new project."""

import sys
from collections.abc import Container
from pathlib import Path

from standpipe.cli import output
from standpipe.cli.options import DryRunFlag, JsonFlag, YesFlag, with_settings
from standpipe.errors import ConfigError
from standpipe.scaffold.answers import InitAnswers, prompt_for_answers
lazy from standpipe.scaffold import gitignore
lazy from standpipe.scaffold import writer as scaffold_writer


@with_settings(InitAnswers, positional="pipelines")
def init(
    answers: InitAnswers,
    *,
    yes: YesFlag = False,
    dry_run: DryRunFlag = False,
    json: JsonFlag = False,
) -> int:
    """Create a project in the current directory. Prompt for unset options, and overwrite no file.

    $ standpipe init --yes

    $ standpipe init ingest --google-project my-project --rolling
    """
    answers = answers if yes else prompt_for_answers(answers, _prompt_user, output.print_message)
    changes = scaffold_writer.write_project(answers, Path.cwd(), dry_run)
    output.print_changes(changes, dry_run, json)
    if changes[gitignore.FILE_NAME] == "kept" and (
        missing := gitignore.list_missing_patterns(Path(gitignore.FILE_NAME))
    ):
        output.print_message(
            f".gitignore is not a regular file, so Git does not read it. Make Git ignore: "
            f"{' '.join(missing)}"
        )
    if changes["prefect.yaml"] == "kept":
        output.print_message("prefect.yaml already exists, so the answers were not written to it.")
    elif not (dry_run or json):
        if "fanout" in answers.pipelines and answers.query and answers.split_by:
            print(f"\nEach row of the query goes to the unit in its column {answers.split_by}.")
        print("\nNext:", *_list_next_steps(answers, changes), sep="\n  ")
    return 0


def _prompt_user(question: str) -> str:
    """Print `question` and return the next line of stdin. Raise `ConfigError` at EOF."""
    if sys.stdin.isatty():
        import readline  # noqa: F401 - enables the arrow keys in `input`

    print(question, file=sys.stderr, flush=True)
    try:
        return input()
    except EOFError:
        raise ConfigError(
            "Standard input is closed. Pass the answers as options, and --yes for the defaults."
        ) from None


def _list_next_steps(answers: InitAnswers, files: Container[str]) -> list[str]:
    """Return the commands to run after `init`, given the `files` of the new project."""
    env_file_step = "cp .env.example .env    # and fill it in"
    if not answers.is_local:
        return [
            "standpipe validate",
            env_file_step,
            "Then follow docs/deployment.md of Standpipe's manual.",
        ]
    steps = []
    if "ingest" in answers.pipelines:
        login_steps = [
            "prefect server start &    # stores the source's login as a Block",
            env_file_step,
            "set -a; . ./.env; set +a; standpipe blocks",
        ]
        run_command = "standpipe run adobe"
        if answers.source_from not in {None, "single"}:
            run_command += f"    # once there are reports at {answers.source_pattern}"
        steps += [*(login_steps if answers.login_kind else []), run_command]
    if "export" in answers.pipelines:
        has_sample_data = answers.warehouse in files
        steps.append(
            "standpipe run lake"
            + (
                ""
                if has_sample_data
                else f"    # once {answers.export_table} is in {answers.warehouse}"
            )
        )
    if "fanout" in answers.pipelines:
        unit_options = (
            ""
            if answers.units == InitAnswers().units
            else "".join(f" --unit {unit}" for unit in answers.units)
        )
        steps += [
            f"standpipe sandbox{unit_options} &    # a simulated Marketing Cloud",
            "standpipe run inbox",
        ]
    return [*steps, "standpipe status"]
