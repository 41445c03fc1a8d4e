"""Writes the rows to put back, and the statement and the script that do it."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from importlib.resources import files
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowline._core.arguments import Location
from rowline._core.errors import RowlineError
from rowline._core.filesystem import require_writable
from rowline.audit.formats import write_parquet
from rowline.audit.revert.plan import RevertPlan
from rowline.audit.revert.spark_sql import merge
from rowline.emitters.diff.unified_schema import ReadSchema
from rowline.emitters.storage import is_within
from rowline.emitters.tables.table import Table

ROWS, CONFLICTS, STATEMENT, SCRIPT = "rows.parquet", "conflicts.parquet", "revert.sql", "revert.py"

# An engine would not get these types back from a plain Parquet file.
_UNWRITABLE = re.compile(r"variant|geo|uuid|unknown|time$|.*_ns$")
_BATCH_ROWS = 8192


class RevertFolder:
    def __init__(self, path: Location, table: Table, plan: RevertPlan) -> None:
        self._folder = Path(os.path.abspath(os.path.expanduser(path)))
        self._table, self._plan = table, plan
        if is_within(os.path.realpath(self._folder), os.path.realpath(table.root)):
            raise RowlineError("--out lies inside the table, to which rowline never writes")
        if table.format not in ("delta", "iceberg"):
            raise RowlineError(f"--out has no statement for a {table.format} table")
        _require_writable_types(plan.columns)
        require_writable(self._folder, folder=True)

    def write(self, tables: Iterable[pa.Table], row_version: int | None) -> None:
        """Write the folder's files.

        An old statement is deleted first and the new one is written last, so that a failure leaves
        no statement beside the wrong rows.
        """
        plan, table, folder = self._plan, self._table, self._folder
        folder.mkdir(parents=True, exist_ok=True)
        for name in (STATEMENT, SCRIPT, ROWS, CONFLICTS):
            (folder / name).unlink(missing_ok=True)
        changed: set[str] = set()
        # deltalake opens a table by its location, and pyiceberg writes only through a catalog.
        target = table.name if table.name and table.format == "iceberg" else table.location
        details = {"table": target, "format": table.format, "key": plan.key}
        schema = plan.schema.with_metadata({"rowline.revert": json.dumps(details)})

        def without_conflicts(conflicts: pq.ParquetWriter) -> Iterator[pa.Table]:
            for each in tables:
                if len(found := each.filter(each["conflict"].is_valid())):
                    conflicts.write_table(found)
                rows = each.filter(each["conflict"].is_null())
                changed.update(pc.list_flatten(rows["changed"]).unique().to_pylist())
                yield rows

        try:
            with (
                pq.ParquetWriter(folder / CONFLICTS, plan.schema) as conflicts,
                (folder / ROWS).open("wb") as file,
            ):
                write_parquet(without_conflicts(conflicts), schema, file)
        except BaseException:
            for name in (ROWS, CONFLICTS):
                (folder / name).unlink(missing_ok=True)
            raise
        # Neither library can write a table that has row ids, nor match on a struct's field.
        if plan.key and not any(path[1:] for path in plan.key):
            (folder / SCRIPT).write_bytes((files(__package__) / "files" / SCRIPT).read_bytes())
        name, rows = table.name_in_sql(), str(folder / ROWS)
        statement = merge(name, table.format, rows, plan.columns, plan.key, changed, row_version)
        (folder / STATEMENT).write_text(statement, encoding="utf-8")

    def read(self) -> Iterator[pa.Table]:
        for name in (ROWS, CONFLICTS):
            with pq.ParquetFile(self._folder / name) as file:
                for batch in file.iter_batches(_BATCH_ROWS):
                    yield pa.table(batch).cast(self._plan.schema)


def _require_writable_types(columns: ReadSchema, prefix: str = "") -> None:
    for column in columns:
        if _UNWRITABLE.match(column.value_type):
            raise RowlineError(
                f"--out cannot write {prefix}{column.name}, a {column.type}, for an engine; "
                "take the rows from --format parquet instead"
            )
        _require_writable_types(column.fields, f"{prefix}{column.name}.")
