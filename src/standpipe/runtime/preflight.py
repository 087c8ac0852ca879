"""The results of preflight checks, and the checks that all pipelines share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, Self, override

from pydantic import computed_field

from standpipe.errors import StandpipeError
from standpipe.runtime.connections import Connections
from standpipe.runtime.formatting import format_count
from standpipe.runtime.results import Outcome, Result
from standpipe.runtime.spec import Spec


class CheckOutcome(Outcome):
    """The outcome of one preflight check. A `note` is a warning."""

    fix: str | None = None

    @classmethod
    def create(cls, name: str, problem: str | None, fix: str) -> Self:
        """Return an outcome that includes `fix` only if there is a `problem`."""
        return cls(name=name, problem=problem, fix=fix if problem else None)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> str:
        """One of `failed`, `warning` and `ok`."""
        return "failed" if self.problem else "warning" if self.note else "ok"

    @override
    def get_messages(self) -> list[str]:
        return [f"{text} Fix: {self.fix}" for text in super().get_messages()]


class PreflightResult(Result):
    """The outcomes of all preflight checks."""

    summary_fields: ClassVar = ("name", "verdict", "fix")

    findings: list[CheckOutcome] = []

    @property
    @override
    def outcomes(self) -> Sequence[CheckOutcome]:
        return self.findings

    @override
    def format_headline(self) -> str:
        passed_count = sum(not outcome.problem for outcome in self.findings)
        warning_count = sum(outcome.verdict == "warning" for outcome in self.findings)
        suffix = f", with {format_count(warning_count, 'warning')}" if warning_count else ""
        return f"{passed_count} of {format_count(len(self.findings), 'check')} passed{suffix}."


class PreflightChecker:
    """Runs checks in sequence, continues after a failure, and changes nothing."""

    def __init__(self, pipeline_name: str) -> None:
        self._pipeline_name = pipeline_name
        self.outcomes: list[CheckOutcome] = []

    @property
    def has_last_check_passed(self) -> bool:
        """Whether the most recent check found no problem."""
        return not self.outcomes[-1].problem

    @contextmanager
    def run_check(self, description: str, fix: str) -> Iterator[CheckOutcome]:
        """Record the block as one check, with a `StandpipeError` or `OSError` as its problem.

        `fix` is attached to a problem or a warning that has no fix of its own.
        """
        self.outcomes.append(outcome := CheckOutcome(name=f"{self._pipeline_name}: {description}"))
        try:
            yield outcome
        except (StandpipeError, OSError) as error:
            outcome.problem = str(error)
        if outcome.problem or outcome.note:
            outcome.fix = outcome.fix or fix

    def check_state(self, spec: Spec, connections: Connections) -> None:
        """Check write access to `spec.state`."""
        with self.run_check("write to `state`", _get_storage_fix(spec.state)):
            connections.open_state(spec).check_write_access()

    def check_writable(self, setting: str, url: str, connections: Connections) -> None:
        """Check write access to `url`, which is the value of `setting`."""
        with self.run_check(f"write to `{setting}`", _get_storage_fix(url)):
            connections.resolve_url(url).check_write_access()


def _get_storage_fix(url: str) -> str:
    fixes = {
        "gs": "Create the bucket, and grant roles/storage.objectUser on it.",
        "s3": "Create the bucket, and allow s3:ListBucket, GetObject, PutObject and DeleteObject.",
    }
    return fixes.get(url.partition("://")[0].lower(), "Use a directory with write permission.")
