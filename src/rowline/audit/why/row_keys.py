"""Guesses a key for a table that declares none, so that its updates can be recognised."""

import pyarrow as pa

from rowline.audit.why.images import load_images
from rowline.emitters.diff.database import open_database, repeated_keys
from rowline.emitters.protocol.change import Layout
from rowline.rows.row_set import RowSet, TableRows

_MAX_COLUMNS = 3


def leading_key(table: TableRows) -> list[str]:
    """The fewest leading columns in which no two rows agree, since keys usually come first."""
    names = []
    for field in list(table.columns.type)[:-1][:_MAX_COLUMNS]:
        if pa.types.is_nested(field.type) or pa.types.is_floating(field.type):
            break
        names.append(field.name)
    if not (names and (rows := table.matching({}))):
        return []
    columns = rows.selected(names)
    narrow = RowSet(rows.storage, Layout(columns.newest), rows.parts)
    with open_database("why") as database:
        loaded = list(load_images(database, "rows", columns, [narrow]).values())
        counts = range(1, len(names) + 1)
        return next(
            (names[:n] for n in counts if not repeated_keys(database, "rows", loaded[:n])), []
        )
