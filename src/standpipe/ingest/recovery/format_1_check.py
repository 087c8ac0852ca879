"""The guard for reloading a delivery of ledger format 1, whose settings are only assumed."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from standpipe.errors import StandpipeError
from standpipe.ingest.context import IngestContext
from standpipe.ingest.loading.history import LoadedDelivery
from standpipe.ingest.loading.staging import StagedReport


def check_unknown_settings(
    context: IngestContext, loaded: LoadedDelivery, staged: StagedReport
) -> None:
    """Raise `StandpipeError` if the table shows that a `transform` changed the delivery's text.

    The signs are a column that the table lacks, a loaded value that the file does not have, and a
    column that is null in the table only.
    """
    spec, target = context.spec, context.target
    if "transform" in spec.model_fields_set or not target.count_delivery_rows(loaded.entry):
        return
    table_columns = {column.name for column in target.columns}
    string_columns = [column.name for column in staged.report.columns if column.type == "STRING"]
    compared_columns = [name for name in string_columns if name in table_columns]
    changed_columns = (
        [] if "columns" in spec.model_fields_set else sorted(set(string_columns) - table_columns)
    )
    if compared_columns:
        min_max_values = target.queries.query_min_max(loaded.entry, compared_columns)
        changed_columns += _find_changed_columns(staged, min_max_values, loaded.is_intact)
    if changed_columns:
        raise StandpipeError(
            f"The table's values of {changed_columns[0]} are not those in {loaded.entry.name}, and "
            "the ledger does not say which `transform` loaded it. Set `transform` to that "
            "function, or to none to write the file's own values."
        )


def _find_changed_columns(
    staged: StagedReport, min_max_values: dict[str, list[object]], is_intact: bool
) -> list[str]:
    """Return the columns that were nulled, or whose minimum or maximum is not in the file."""
    unmatched = {name: set(values) - {None} for name, values in min_max_values.items()}
    null_columns = [name for name, values in unmatched.items() if is_intact and not values]
    nulled_columns = set()
    for part_path in staged.part_paths:
        table = pq.read_table(part_path, columns=list(min_max_values))
        for name, values in unmatched.items():
            is_loaded = pc.is_in(table[name], pa.array(values, pa.string()))
            values.difference_update(table[name].filter(is_loaded).unique().to_pylist())
        nulled_columns |= {name for name in null_columns if table[name].null_count < len(table)}
    return [name for name, values in unmatched.items() if values or name in nulled_columns]
