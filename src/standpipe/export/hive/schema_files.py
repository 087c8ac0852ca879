"""The files that are written beside the data for analysts: the schema, the DDL and the views."""

import logging

from standpipe.export.hive import ddl as hive_ddl
from standpipe.export.hive import views
from standpipe.export.hive.catalog import ExportCatalog
from standpipe.export.hive.glue import GlueCatalog
from standpipe.storage.base import Location

log = logging.getLogger(__name__)


def write_schema_files(
    catalog: ExportCatalog, catalog_name: tuple[str, str], root: Location
) -> list[str]:
    """Write the schema, DDL and view files under `root`, and return their URLs."""
    if not (table := catalog.table):
        return []
    athena_views = views.build_views(catalog_name, table)
    text_by_suffix = {
        "avsc": hive_ddl.format_avsc(table),
        "hive.sql": hive_ddl.build_ddl("hive", catalog_name, table, catalog.partitions),
        "athena.sql": hive_ddl.build_ddl("athena", catalog_name, table, catalog.partitions),
        "views.sql": views.build_view_script(catalog_name[0], athena_views)
        if athena_views
        else None,
    }
    urls = []
    # In the data directory, a query engine would read these as data files.
    for suffix, text in text_by_suffix.items():
        location = root / "schema" / f"{catalog_name[1]}.{suffix}"
        if _sync_generated_file(location, text):
            urls.append(str(location))
    return urls


def sync_glue_views(
    catalog: GlueCatalog, catalog_name: tuple[str, str]
) -> tuple[list[str], str | None]:
    """Store the table's views in Glue, and drop its obsolete ones.

    Return the qualified names of the stored views, and a sample query if the table exists.
    """
    if not (table := catalog.table):
        return [], None
    database, table_name = catalog_name
    athena_views = views.build_views(catalog_name, table)
    stored_views = []
    for view in athena_views:
        if catalog.put_view(view):
            stored_views.append(view)
        else:
            log.warning(
                "Skipped the view %s.%s: that name exists and was not created by Standpipe.",
                database,
                view.name,
            )
    possible_names = {f"{table_name}_{suffix}" for suffix in views.VIEW_SUFFIXES}
    for obsolete_name in possible_names - {view.name for view in athena_views}:
        catalog.drop_view(obsolete_name)
    # Partitions such as __NULL__ are never the newest.
    newest_partition = max(
        catalog.partitions, key=lambda name: (name[:1] != "_", name), default=None
    )
    partition_filter = newest_partition and f"{table.partition_key} = '{newest_partition}'"
    sample_query = views.build_sample_query(catalog_name, stored_views, partition_filter)
    return [f"{database}.{view.name}" for view in stored_views], sample_query


def _sync_generated_file(location: Location, text: str | None) -> bool:
    """Write `text` to `location`, or delete the file if `text` is None.

    A file that Standpipe did not generate is left unchanged. Return whether a generated file now
    exists.
    """
    existing_content = file.read() if (file := location.stat()) else None
    if (
        existing_content is not None
        and hive_ddl.GENERATED_MARKER.encode() not in existing_content[:100]
    ):
        log.warning("%s was not written by Standpipe, so it is not modified.", location)
        return False
    if text and existing_content != text.encode():
        location.write(text.encode())
    elif existing_content and not text:
        location.delete()
    return bool(text)
