"""The settings of a new project, and the prompts that ask the user for them."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Final, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from standpipe.errors import format_validation_error
from standpipe.export.spec import TableOrShards, validate_destination
from standpipe.fanout.spec import UNIT_NAME_PATTERN, FanoutSpec
from standpipe.fanout.targets import FanoutTarget
from standpipe.ingest.spec import IngestSpec
from standpipe.project.registry import PipelineKind
from standpipe.runtime.spec import Spec, Table, Url


def _split_words(value: object) -> object:
    """Split a string or a list's items at commas and whitespace, and drop duplicates."""
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list):
        return value
    return list(dict.fromkeys(" ".join(words).replace(",", " ").split()))


def _split_at_commas(value: object) -> object:
    """Split a list whose items may contain spaces."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list):
        return value
    return list(dict.fromkeys(filter(None, map(str.strip, ",".join(items).split(",")))))


def _build_pattern_validator(pattern: str, description: str) -> AfterValidator:
    def validate_answer(answer: str) -> str:
        if answer and not re.fullmatch(pattern, answer):
            raise ValueError(f"must be {description}")
        return answer

    return AfterValidator(validate_answer)


_SPLIT_WORDS = BeforeValidator(_split_words)
_ProjectId = Annotated[
    str, _build_pattern_validator(r"[a-z][a-z0-9.:-]{5,}", "a project's id, such as my-project")
]
_BucketName = Annotated[
    str,
    _build_pattern_validator(r"(gs://)?[a-z0-9][a-z0-9._-]*/?", "a bucket's name, with no path"),
]
_ImageName = Annotated[
    str, _build_pattern_validator(r"[\w.-]+(:\d+(?=/))?(/[\w.-]+)*", "an image's name, with no tag")
]


class InitAnswers(BaseModel):
    """The answers to the prompts of `init`.

    Each field's description is its prompt. A field that is not prompted for keeps its default.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True
    )

    pipelines: Annotated[list[PipelineKind], _SPLIT_WORDS] = Field(
        list(get_args(PipelineKind)),
        min_length=1,
        description="Which of ingest, export and fanout?",
    )
    google_project: _ProjectId = Field(
        "",
        description="Which Google Cloud project? With none, it runs locally on sample data.",
    )
    bucket: _BucketName = Field("", description="Which bucket holds the state and the inbox?")
    reports: Url | None = Field(
        None, description="Where does Adobe deliver? A directory, or an sftp:// or gs:// URL."
    )
    table: Table = Field("adobe.pages", description="Which DATASET.TABLE do the reports go into?")
    every: Literal["hour", "day", "week", "month"] = Field(
        "day", description="Does Adobe deliver every hour, day, week or month?"
    )
    rolling: bool = Field(
        False,
        description="Is the report a rolling window, such as the last 7 days sent daily? Then "
        "each delivery replaces the days that it restates.",
    )
    source_from: str | None = Field(
        None,
        description="If several report suites share the table, what tells them apart: `folder` "
        "for a subdirectory each, or a regular expression whose first group finds the suite in "
        "the file name? For one suite, whatever its files are named, answer `single`.",
    )
    export_table: TableOrShards = Field(
        "analytics.ga_sessions_*",
        description="Which DATASET.TABLE, or DATASET.SHARDS_*, is exported?",
    )
    lake: Url | None = Field(None, description="To which s3:// URL or directory?")
    units: Annotated[list[str], _SPLIT_WORDS] = Field(
        ["brand-a", "brand-b"],
        min_length=1,
        description="Which business units, separated by commas?",
    )
    inbox_targets: Annotated[list[str], BeforeValidator(_split_at_commas)] = Field(
        ["*/Audience"],
        min_length=1,
        description="Which data extensions may inbox files write to? Give UNIT/KEY patterns, "
        "separated by commas. `*/*` allows all of them.",
    )
    query: str = Field(
        "", description="Which SELECT is sent each day? With none, there is only the inbox."
    )
    audience: str = Field("Audience", description="To the data extension with which external key?")
    split_by: str = Field(
        "business_unit",
        description="Which column of the query names each row's business unit? To send every "
        "row to every unit, answer `none`.",
    )
    member_field: str = Field(
        "",
        description="Which of its fields turns false when a customer leaves the query? With none, "
        "customers stay in the audience. With one, inbox files for it are refused.",
    )
    image: _ImageName = Field(
        "registry.example.com/standpipe",
        description="Under which name, without a tag, will you push the image?",
    )
    prefect_api: Url = Field(
        "https://prefect.example.com/api", description="At which URL do pods reach Prefect?"
    )
    aws_role: str = Field(
        "arn:aws:iam::123456789012:role/standpipe", description="Which AWS role may write the lake?"
    )

    @field_validator("*")
    @classmethod
    def _reject_templates(cls, answer: object) -> object:
        if re.search(r"\{\{.*\}\}", str(answer), re.DOTALL):
            raise ValueError("must not contain {{ }}, which Prefect would parse as a template")
        return answer

    @field_validator("pipelines", mode="before")
    @classmethod
    def _parse_pipelines(cls, value: object) -> object:
        """Accept free text, such as "all" or "Export and fan-out"."""
        if not isinstance(value, str):
            return value
        words = re.sub(r"\band\b|-", "", value.lower())
        return list(get_args(PipelineKind)) if words == "all" else words

    @field_validator("source_from")
    @classmethod
    def _validate_source_from(cls, rule: str | None) -> str | None:
        if not rule:
            return None
        try:
            IngestSpec.model_validate({"source": ".", "table": "a.b", "source_from": rule})
        except ValidationError as error:
            raise ValueError(format_validation_error(error).partition(" ")[2]) from None
        return rule

    @field_validator("lake")
    @classmethod
    def _validate_lake(cls, lake: str | None, info: ValidationInfo) -> str | None:
        if lake and info.data.get("google_project") and not lake.startswith("s3://"):
            raise ValueError("must be an s3:// URL. Only a local project can export to a directory")
        return lake and validate_destination(lake)

    @field_validator("units")
    @classmethod
    def _validate_units(cls, units: list[str]) -> list[str]:
        """Require valid unit names that map to distinct Block names."""
        if not all(re.fullmatch(UNIT_NAME_PATTERN, unit) for unit in units):
            raise ValueError("must contain only letters, digits, dots and dashes")
        if len(set(map(get_block_name, units))) < len(units):
            raise ValueError("must differ in their letters or digits")
        return units

    @field_validator("inbox_targets")
    @classmethod
    def _validate_inbox_targets(cls, patterns: list[str], info: ValidationInfo) -> list[str]:
        try:
            FanoutSpec.model_validate({"inbox": ".", "to": patterns})
        except ValidationError as error:
            raise ValueError(
                format_validation_error(error).partition(" ")[2].removesuffix(".")
            ) from None
        # A local project takes its units from the sandbox, so they are not known yet.
        units = info.data.get("units") if info.data.get("google_project") else None
        for unit_pattern in (pattern.partition("/")[0] for pattern in patterns):
            if units and not any(
                FanoutTarget(unit, "").matches(f"{unit_pattern}/*") for unit in units
            ):
                raise ValueError(f"must name one of the units {', '.join(units)}")
        return patterns

    @field_validator("split_by")
    @classmethod
    def _parse_split_by(cls, column: str) -> str:
        return "" if column.lower() in {"no", "none"} else column

    @property
    def is_local(self) -> bool:
        """Whether the project runs locally, without a Google Cloud project."""
        return not self.google_project

    @property
    def bucket_url(self) -> str:
        """The gs:// URL of `bucket`, which defaults to PROJECT-standpipe."""
        name = self.bucket.removeprefix("gs://").rstrip("/")
        return f"gs://{name or self.google_project.rpartition(':')[2] + '-standpipe'}"

    @property
    def warehouse(self) -> str:
        """The default DuckDB file for a local project, and otherwise the BigQuery URL."""
        return Spec().warehouse if self.is_local else f"bigquery://{self.google_project}"

    @property
    def state(self) -> str:
        """The path or URL of the state store."""
        return Spec().state if self.is_local else f"{self.bucket_url}/standpipe"

    @property
    def inbox(self) -> str:
        """The path or URL of the fan-out inbox."""
        return "inbox" if self.is_local else f"{self.bucket_url}/inbox"

    @property
    def login_kind(self) -> str | None:
        """The kind of login Block that the source needs, FTP or SFTP, or None."""
        scheme = self.source.partition("://")[0].lower() if "://" in self.source else ""
        return {"sftp": "SFTP", "ftps": "FTP", "ftp": "FTP"}.get(scheme)

    @property
    def source(self) -> str:
        """The ingest's source: `reports`, or the default location."""
        return self.reports or ("reports" if self.is_local else f"{self.bucket_url}/adobe/")

    @property
    def source_pattern(self) -> str:
        """`source`, extended to the suites' subdirectories if `source_from` is `folder`."""
        directory, separator, name = self.source.rpartition("/")
        if self.source_from != "folder" or name == "**" or re.search("[*?]", directory):
            return self.source
        if re.search("[*?]", name):
            return f"{directory}{separator}*/{name}"
        return f"{self.source.rstrip('/')}/*/*"

    @property
    def destination(self) -> str:
        """The export's destination: `lake`, or a default named after `export_table`."""
        name = self.export_table.rpartition(".")[2].rstrip("_*")
        return self.lake or ("lake/" if self.is_local else "s3://my-lake/") + name


_PROMPT_CONDITIONS: Final[dict[str, Callable[[InitAnswers], object]]] = {
    **dict.fromkeys(["bucket", "image", "prefect_api"], lambda answers: not answers.is_local),
    **dict.fromkeys(
        ["reports", "table", "every", "rolling", "source_from"],
        lambda answers: "ingest" in answers.pipelines,
    ),
    **dict.fromkeys(["export_table", "lake"], lambda answers: "export" in answers.pipelines),
    "units": lambda answers: "fanout" in answers.pipelines and not answers.is_local,
    **dict.fromkeys(["inbox_targets", "query"], lambda answers: "fanout" in answers.pipelines),
    **dict.fromkeys(
        ["audience", "split_by", "member_field"],
        lambda answers: "fanout" in answers.pipelines and answers.query,
    ),
    "aws_role": lambda answers: "export" in answers.pipelines and not answers.is_local,
}
_DEFAULT_PROPERTIES: Final = {"bucket": "bucket_url", "reports": "source", "lake": "destination"}


def prompt_for_answers(
    answers: InitAnswers, prompt: Callable[[str], str], report_error: Callable[[str], None]
) -> InitAnswers:
    """Prompt for each relevant field that is not set, repeating until its answer is valid."""
    for name, field in InitAnswers.model_fields.items():
        should_prompt = name not in answers.model_fields_set and _PROMPT_CONDITIONS.get(name, bool)(
            answers
        )
        default = _format_default(getattr(answers, _DEFAULT_PROPERTIES.get(name, name)))
        while should_prompt and (reply := prompt(f"{field.description} [{default}]").strip()):
            current_values = answers.model_dump(exclude_unset=True)
            try:
                answers = InitAnswers.model_validate(
                    current_values | {name: _normalize_reply(reply, default)}
                )
                break
            except ValidationError as error:
                report_error(f"The answer {format_validation_error(error).partition(' ')[2]}")
    return answers


def get_block_name(unit: str) -> str:
    """Return the Block name for `unit`: lowercase letters and digits, joined by dashes."""
    return "-".join(re.findall(r"[a-z0-9]+", unit.lower()))


def _normalize_reply(reply: str, default: str) -> str:
    """Return "" for a reply of "no" or "none" if the default is none, and otherwise `reply`."""
    return "" if default == "none" and reply.lower() in {"no", "none"} else reply


def _format_default(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return ", ".join(value) if isinstance(value, list) else value or "none"
