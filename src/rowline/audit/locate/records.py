"""The records of `locate`."""

from collections.abc import Iterable

import pyarrow as pa

from rowline._core.text import storable
from rowline.audit.locate.places import Place
from rowline.audit.locate.remedies import script

SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("table", "path", "place", "file")),
        ("rows", pa.int64()),
        ("remedy", pa.large_string()),
        ("reason", pa.string()),
        ("owners", pa.list_(pa.string())),
    ]
)


def as_table(places: Iterable[Place]) -> pa.Table:
    def record(place: Place) -> list[object]:
        table, remedy = place.table, "\n".join(script([place], names_people=False))
        own = table.name, table.path, place.kind, place.file, place.rows, remedy, place.reason
        return [*(storable(x) if isinstance(x, str) else x for x in own), table.owners]

    return pa.Table.from_pylist(
        [dict(zip(SCHEMA.names, record(x), strict=True)) for x in places], SCHEMA
    )
