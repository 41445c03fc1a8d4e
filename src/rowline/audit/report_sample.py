"""The changes that a report lists: all of them, or else the first of each kind in each commit."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowline.facets.events import Json

MAX_LISTED = 10_000

_Group = tuple[str, str]
"""A version and a kind of change."""


class Sample:
    def __init__(self, shown: Callable[[pa.Table], Iterable[Json]]) -> None:
        self.counts = Counter[_Group]()
        self._shown, self._seen, self._size, self._share = shown, 0, 0, MAX_LISTED
        self._kept: dict[_Group, list[tuple[int, Json]]] = defaultdict(list)

    def add(self, changes: pa.Table) -> None:
        keys = changes.select(["version", "change"]).append_column("at", [np.arange(len(changes))])
        groups = keys.group_by(["version", "change"], use_threads=False).aggregate([("at", "list")])
        firsts = pc.list_slice(groups["at_list"], 0, MAX_LISTED).to_pylist()
        sizes = pc.list_value_length(groups["at_list"]).to_pylist()
        names = zip(groups["version"].to_pylist(), groups["change"].to_pylist(), strict=True)
        for group, positions, size in zip(names, firsts, sizes, strict=True):
            self.counts[group] += size
            own = positions[: max(0, self._share - len(self._kept[group]))]
            records = self._shown(changes.take(own)) if own else ()
            self._kept[group] += zip((self._seen + n for n in own), records, strict=True)
            self._size += len(own)
            self._shrink()
        self._seen += len(changes)

    def _shrink(self) -> None:
        """The largest groups give way, so that no busy commit hides a later one."""
        while self._size > MAX_LISTED and self._share > 1:
            self._share = self._share * 9 // 10
            for own in self._kept.values():
                del own[self._share :]
            self._size = sum(map(len, self._kept.values()))

    def records(self) -> list[Json]:
        kept = (each for own in self._kept.values() for each in own)
        return [record for _, record in sorted(kept, key=itemgetter(0))]
