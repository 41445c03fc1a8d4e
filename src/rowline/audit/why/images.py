"""The rows that a commit took out of files and put into files, loaded for comparison."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from rowline._core.errors import UnknowableError
from rowline.audit.history import History
from rowline.emitters.diff.database import create, insert
from rowline.emitters.diff.movement import measure
from rowline.emitters.diff.unified_schema import UnifiedSchema
from rowline.rows.row_set import RowSet

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def moved_rows(history: History, index: int) -> tuple[RowSet, RowSet]:
    """The rows that left a file and those that arrived in one, including mere copies."""
    step, storage = history.steps[index], history.storage
    if not (change := step.complete_change):
        raise UnknowableError(step.missing_reason)
    movement = measure(storage, change.uncounted().files)
    if movement.reason:
        raise UnknowableError(movement.reason)
    before = change.before if change.before.columns else change.after
    left = RowSet(storage, before, (each[:2] for each in movement.left))
    return left, RowSet(storage, change.after, (each[:2] for each in movement.arrived))


def load_images(
    database: "DuckDBPyConnection", table: str, columns: UnifiedSchema, sides: Sequence[RowSet]
) -> dict[str, str]:
    """Load the rows into a DuckDB table, and return its name for each of their columns.

    The table also has `side` (the index in `sides`), `n` (the row's number) and `id` (its row id).
    """
    names = {each.name: f"c{place}" for place, each in enumerate(columns.all)}
    fields = [(names[each.name], each.type) for each in columns.type]
    schema = pa.schema([*((name, pa.int64()) for name in ("side", "n", "id")), *fields])
    create(database, table, schema)
    for side, rows in enumerate(sides):
        for batch in rows.read_as(columns):
            arrays = [pa.repeat(side, len(batch)), batch["n"], batch["id"]]
            insert(database, table, pa.table([*arrays, *batch["values"].flatten()], schema=schema))
    return names
