"""The doctor's findings as a person reads them."""

from collections.abc import Iterator

from rich.filesize import decimal

from rowline._core.text import printable
from rowline.emitters.tables.doctor import Diagnosis

_TRACKING_STATES = {
    "off": "off; without --key, a rewrite cannot be split into updates and copies",
    "supported": "not on yet; rows may have ids, but a rewrite loses them",
    "suspended": "suspended; new rows get no ids",
    None: "unknown",
}


def describe(found: Diagnosis) -> Iterator[str]:
    rows = {
        "Table": found.location + (f", at version {found.version}" if found.version else ""),
        "Row lineage": _tracking(found),
        "Backfill": _backfill(found),
        "Cost": _cost(found),
        "Auditable": _auditable(found),
        "Next": "run this in Spark SQL:" if found.sql else "nothing to do",
    }
    for label, text in rows.items():
        yield f"{label:<13}{printable(text)}"
    for statement in found.sql:
        yield f"  {printable(statement)};"
    if found.sql:
        yield "Check first that the table's other readers and writers support row lineage."
        yield "deltalake and pyiceberg cannot write such a table; with them, give --key instead."
        yield "A table that is rebuilt whole gains nothing from it, and needs --by key."


def in_one_line(found: Diagnosis) -> dict[str, object]:
    advice = "turn row lineage on, or name a key" if found.sql else ""
    return {
        "table": found.name or found.location,
        "version": found.version,
        "rowLineage": found.row_tracking or "unknown",
        "files": found.files,
        "filesWithoutIds": found.files_without_ids,
        "auditableFrom": found.auditable_from,
        "next": found.error or advice,
    }


def _tracking(found: Diagnosis) -> str:
    if found.row_tracking != "enabled":
        return _TRACKING_STATES[found.row_tracking]
    if found.enabled_since is None:
        return "on"
    return f"on since version {found.enabled_since}" + " or earlier" * found.enabled_before_log


def _backfill(found: Diagnosis) -> str:
    if found.files is None:
        return "unknown; the log does not tell the table's files"
    if found.files_without_ids == 0:
        return f"finished; all {found.files:,} files have row ids" if found.files else "no files"
    state = "not started" if found.files_without_ids == found.files else "unfinished"
    return f"{state}; {found.files_without_ids:,} of {found.files:,} files have no row ids"


def _cost(found: Diagnosis) -> str:
    if found.lineage_bytes is None:
        on = found.row_tracking == "enabled"
        return "unknown; it takes the footers of Parquet files" if on else "nothing so far"
    cost = f"{decimal(found.lineage_bytes)} in lineage columns"
    if not found.data_bytes:
        return cost
    return f"{cost}, {found.lineage_bytes / found.data_bytes:.1%} of {decimal(found.data_bytes)}"


def _auditable(found: Diagnosis) -> str:
    if found.auditable_from is None:
        return f"no: {found.audit_limit}" if found.audit_limit else "no commits yet"
    start = f"from version {found.auditable_from} ({found.auditable_from_time})"
    return start + (f"; before that, {found.audit_limit}" if found.audit_limit else ", the first")
