"""How Hive's metastore, and Glue after it, mark a table as Iceberg."""

from collections.abc import Mapping

from rowline.emitters.catalogs.client import no_location


def is_iceberg(parameters: Mapping[str, str] | None) -> bool:
    return (parameters or {}).get("table_type", "").lower() == "iceberg"


def metadata_location(parameters: Mapping[str, str] | None) -> str | None:
    """None for a view or another format."""
    if not (parameters and is_iceberg(parameters)):
        return None
    if not parameters.get("metadata_location"):
        raise no_location()
    return parameters["metadata_location"]
