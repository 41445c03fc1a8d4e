"""Uses column lineage to find the columns that a run copied, where it has no SQL to replay."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rowline.facets.events import Json
from rowline.facets.fields import part, parts, text
from rowline.facets.names import canonical_name_of
from rowline.store.queries.origins import CommitOrigin


class ColumnUse(NamedTuple):
    target: str | None
    column: str
    kind: str


def copied_columns(origin: CommitOrigin, target_id: str, source_id: str) -> dict[str, str]:
    """Maps source columns to the target columns that are plain copies of them.

    A column is included only if every source row behind a target row has that row's value in it.
    """
    uses = set(column_uses(origin, target_id, source_id))
    kinds = defaultdict(set)
    for each in uses:
        kinds[each.kind].add(each.column)
    others_joined = {
        (other, use.column)
        for other in origin.names.keys() - {source_id}
        for use in column_uses(origin, target_id, other)
        if use.kind == "JOIN"
    }
    copies = [each for each in uses if each.kind == "IDENTITY" and each.target]
    # Other rows take part in a window, and in a join of the table with itself.
    is_self_joined = len(kinds["JOIN"]) > len(others_joined)
    if "WINDOW" in kinds or is_self_joined or len({x.column for x in copies}) < len(copies):
        return {}
    direct = Counter(each.target for each in uses if each.kind in _DIRECT)
    return {
        each.column: str(each.target)
        for each in copies
        if direct[each.target] == 1
        if "AGGREGATION" not in kinds or each.column in kinds["GROUP_BY"]
    }


_DIRECT = ("IDENTITY", "TRANSFORMATION", "AGGREGATION")


def column_uses(origin: CommitOrigin, target_id: str, source_id: str) -> Iterator[ColumnUse]:
    def is_table(dataset: Json, table_id: str) -> bool:
        return canonical_name_of(dataset) in {(x.namespace, x.name) for x in origin.names[table_id]}

    for output in (each for each in origin.outputs if is_table(each, target_id)):
        facet = part(output, "facets", "columnLineage")
        fields = part(facet, "fields")
        sources = [(name, x) for name in fields for x in parts(part(fields, name), "inputFields")]
        for target, source in [*sources, *((None, each) for each in parts(facet, "dataset"))]:
            if is_table(source, source_id) and (column := text(source, "field")):
                for each in parts(source, "transformations"):
                    kind = "TRANSFORMATION" if each.get("masking") else text(each, "subtype")
                    yield ColumnUse(
                        target and target.lower(), column.lower(), kind or "TRANSFORMATION"
                    )
