"""Builds a new project's prefect.yaml from the example's deployments and the user's answers."""

import re
from pathlib import Path
from typing import Any, Final

from standpipe.export.spec import ExportSpec
from standpipe.project.pipelines import ENTRYPOINTS, Pipeline
from standpipe.scaffold.answers import InitAnswers, get_block_name

# The schedule and `expect_every` for each delivery frequency. Weekly and monthly reports are polled
# daily, so that a late one does not wait a whole period.
_TIMING_BY_FREQUENCY: Final = {
    "hour": ({"slug": "hourly", "cron": "20 * * * *"}, "6h"),
    "day": ({"slug": "daily", "cron": "0 6 * * *"}, "36h"),
    "week": ({"slug": "daily", "cron": "0 6 * * *"}, "8d"),
    "month": ({"slug": "daily", "cron": "0 6 * * *"}, "35d"),
}


def apply_answers(document: Any, answers: InitAnswers, project_directory: Path) -> None:
    """Edit `document`, the example prefect.yaml, in place to match `answers`."""

    def make_absolute(location: str) -> str:
        """Return a URL unchanged and a path as absolute, as a worker has another directory."""
        return (
            location if "://" in location else str(project_directory / Path(location).expanduser())
        )

    definitions = document["definitions"]
    examples = {deployment["name"]: deployment for deployment in document["deployments"]}
    definitions["places"].update(
        warehouse=make_absolute(answers.warehouse), state=make_absolute(answers.state)
    )
    definitions["units"].clear()
    definitions["units"].update({unit: get_block_name(unit) for unit in answers.units})
    sandbox_settings = {"config": make_absolute(".standpipe/sandbox")}
    unit_settings = sandbox_settings if answers.is_local else {"unit_blocks": definitions["units"]}
    selected = []
    if "ingest" in answers.pipelines:
        selected.append(_configure_ingest(examples, answers, make_absolute(answers.source_pattern)))
    if "export" in answers.pipelines:
        selected.append(
            _configure_export(examples["ga-daily"], answers, make_absolute(answers.destination))
        )
    if "fanout" in answers.pipelines:
        selected.append(
            _configure_inbox(
                examples["inbox"],
                make_absolute(answers.inbox),
                answers.inbox_targets,
                unit_settings,
            )
        )
        if answers.query:
            selected.append(_configure_audience(examples["audience"], answers, unit_settings))
    extra_names = ["daily"] if answers.is_local else ["daily", "kubernetes"]
    document["deployments"] = [*selected, *(examples[name] for name in extra_names)]


def _configure_ingest(examples: dict[str, Any], answers: InitAnswers, source: str) -> Any:
    schedule, expect_every = _TIMING_BY_FREQUENCY[answers.every]
    if source.startswith("gs://"):
        deployment = examples["adobe-bucket"]
        source += "" if re.search(r"[*?[]|/$", source) else "/"  # the prefix may still be empty
        _set_trigger_prefix(deployment, re.split(r"[*?[]", source)[0])
    else:
        deployment = examples["adobe-weekly"]
        deployment["schedules"][0].update(schedule)
    deployment.update(
        name="adobe", description=f"The report that Adobe sends each {answers.every}."
    )
    return _replace_spec(
        deployment,
        source=source,
        server_block="adobe" if answers.login_kind else None,
        table=answers.table,
        source_from=answers.source_from,
        on_overlap="replace" if answers.rolling else "hold",
        expect_every=expect_every,
    )


def _configure_export(deployment: Any, answers: InitAnswers, to: str) -> Any:
    deployment.update(name="lake", description="A table, synced for Athena and Hive.")
    del deployment["parameters"]["days"]  # the table may not be partitioned by day
    table = answers.export_table
    glue = to.startswith("s3://") and ".".join(ExportSpec(table=table, to=to).catalog_name)
    return _replace_spec(deployment, table=table, to=to, glue=glue)


def _configure_inbox(
    deployment: Any, inbox: str, targets: list[str], unit_settings: dict[str, Any]
) -> Any:
    if inbox.startswith("gs://"):
        _set_trigger_prefix(deployment, f"{inbox}/")
    else:
        del deployment["triggers"]
    return _replace_spec(deployment, inbox=inbox, to=targets, **unit_settings)


def _configure_audience(
    deployment: Any, answers: InitAnswers, unit_settings: dict[str, Any]
) -> Any:
    return _replace_spec(
        deployment,
        query=answers.query,
        to=[f"*/{answers.audience}"],
        split_by=answers.split_by,
        mode="mirror" if answers.member_field else "upsert",
        member_field=answers.member_field,
        **unit_settings,
    )


def _set_trigger_prefix(deployment: Any, prefix: str) -> None:
    deployment["triggers"][0]["match"]["prefect.resource.id"] = f"{prefix}*"


def _replace_spec(deployment: Any, **settings: Any) -> Any:
    """Replace the example's settings with the truthy `settings`, and validate the result.

    Settings that the example merges in from a shared anchor are kept.
    """
    spec = deployment["parameters"]["spec"]
    for name, _ in list(spec.non_merged_items()):
        del spec[name]
    spec.ca.items.clear()  # the comments of the removed settings
    spec.update({name: value for name, value in settings.items() if value})
    Pipeline.from_parameters(
        ENTRYPOINTS[deployment["entrypoint"]], deployment["name"], {"spec": dict(spec)}
    )
    return deployment
