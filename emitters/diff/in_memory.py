"""The commonest diff by key, in memory, for a table with no nested column.

The rows that left are held and indexed by key, and the rows that arrived stream past them.
Any key but one dense integer is indexed by its hash, and compared wherever the hashes agree.
"""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rowline.emitters.diff.hashing import Hashes, hash_rows
from rowline.emitters.diff.key_index import DenseIndex, HashIndex, KeyCollisionError
from rowline.emitters.diff.long_values import shortened
from rowline.emitters.diff.movement import MovedRows
from rowline.emitters.diff.values import differs
from rowline.emitters.files import bitmaps, cores
from rowline.emitters.files.conform import arrow_type
from rowline.emitters.files.projection import read_rows
from rowline.emitters.protocol.change import Column
from rowline.emitters.storage import Storage

Copies = tuple[NDArray[np.bool_], NDArray[np.bool_]]
"""For each row that left, and for each that arrived, whether the other side has an equal one."""


class Matches(NamedTuple):
    matched: int
    """How many keys are on both sides."""
    copies: Copies


class Side(NamedTuple):
    moved: Sequence[MovedRows]
    columns: Sequence[Column]

    @property
    def size(self) -> int:
        return sum(len(rows.positions or ()) for rows in self.moved)

    def batches(self, storage: Storage, rows: MovedRows) -> Iterator[list[pa.Array]]:
        """The columns of one of `moved`, with stand-ins for long values."""
        assert rows.positions is not None
        for _, arrays in read_rows(storage, rows.file, self.columns, rows.positions):
            yield list(map(shortened, arrays, self.columns))


class _NeedsGeneralJoin(Exception):
    """A key or a hash is repeated, or there are too many rows: the general join takes over."""


def join(
    storage: Storage, left: Side, arrived: Side, key: Sequence[int], budget: int
) -> Matches | None:
    """None if the general join must do it.

    `key` has the key's places among the columns, and `budget` the bytes that it may use.
    """
    if any(pa.types.is_nested(arrow_type(column)) for column in left.columns):
        return None
    try:
        return _Join(storage, key, budget).match(left, arrived)
    except (_NeedsGeneralJoin, KeyCollisionError):
        return None


class _Join:
    def __init__(self, storage: Storage, key: Sequence[int], budget: int) -> None:
        self._storage, self._key, self._budget = storage, key, budget
        self._lock = threading.Lock()

    def match(self, left: Side, arrived: Side) -> Matches:
        # The index and the keys that find no match. Rows that plainly do not fit are not read.
        self._reserve(left.size * HashIndex.BYTES_A_ROW + 8 * max(arrived.size - left.size, 0))
        if 4 * left.size * len(left.columns) > self._budget:
            raise _NeedsGeneralJoin
        files = [rows.file for rows in (*left.moved, *arrived.moved)]
        threads = cores.threads_for(files)
        index, held = self._load(left, threads)
        is_dense = isinstance(index, DenseIndex)
        compared = [n for n in range(len(held)) if not (is_dense and n in self._key)]
        found, copied = np.zeros((2, left.size), np.bool_)

        def compare(rows: MovedRows) -> tuple[list[NDArray[np.bool_]], list[Hashes]]:
            equal, unmatched = [], []
            for arrays in arrived.batches(self._storage, rows):
                numbers, places = _look_up(index, [arrays[n] for n in self._key])
                is_equal = (known := places >= 0).copy()
                unmatched.append(numbers[~known])
                hits = places[known]
                # Check for repeats now: taking one wide row many times could fill the memory.
                if len(bitmaps.of(hits)) != len(hits):
                    raise _NeedsGeneralJoin
                found[hits] = True
                taken = pa.array(np.maximum(places, 0))
                for n in compared:
                    unequal = differs(held[n].take(taken), arrays[n], left.columns[n])
                    if n in self._key and (unequal & known).any():
                        raise _NeedsGeneralJoin
                    is_equal &= ~unequal
                copied[places[is_equal]] = True
                equal.append(is_equal)
            return equal, unmatched

        results = list(cores.in_order(compare, arrived.moved, threads))
        new = np.concatenate([numbers for _, unmatched in results for numbers in unmatched])
        new.sort()
        matched = int(np.count_nonzero(found))
        if matched + len(new) != arrived.size or (new[1:] == new[:-1]).any():
            raise _NeedsGeneralJoin
        return Matches(
            matched, (copied, np.concatenate([e for equal, _ in results for e in equal]))
        )

    def _load(self, side: Side, threads: int) -> tuple[DenseIndex | HashIndex, list[pa.Array]]:
        is_integer = [side.columns[n].value_type for n in self._key] in (["int"], ["long"])

        def read(rows: MovedRows) -> list[list[pa.Array]]:
            batches = []
            for arrays in side.batches(self._storage, rows):
                self._reserve(sum(array.nbytes for array in arrays))
                key = [arrays[n] for n in self._key]
                batches.append([key[0] if is_integer else hash_rows(key), *arrays])
            return batches

        files = cores.in_order(read, side.moved, threads)
        chunks = list(zip(*(batch for batches in files for batch in batches), strict=True))
        with cores.pool(1) as pool:
            index = pool.submit(_integer_index if is_integer else _hash_index, chunks.pop(0))
            # One column at a time, so that no more than one is held twice.
            columns = [pa.concat_arrays(chunks.pop(0)) for _ in side.columns]
            return index.result(), columns

    def _reserve(self, size: int) -> None:
        with self._lock:
            self._budget -= size
        if self._budget < 0:
            raise _NeedsGeneralJoin


def _hash_index(chunks: Sequence[Hashes]) -> HashIndex:
    return HashIndex(np.concatenate(chunks))


def _integer_index(chunks: Sequence[pa.Array]) -> DenseIndex | HashIndex:
    keys = pa.concat_arrays(chunks)
    if not keys.null_count and DenseIndex.suits(numbers := np.asarray(keys, np.int64)):
        return DenseIndex(numbers)
    return HashIndex(hash_rows([keys]))


def _look_up(
    index: DenseIndex | HashIndex, key: Sequence[pa.Array]
) -> tuple[Hashes, NDArray[np.int64]]:
    """A number for each key that equal keys share, and its row in the index, or -1."""
    if isinstance(index, HashIndex):
        return (hashes := hash_rows(key)), index.rows(hashes)
    if key[0].null_count:
        raise _NeedsGeneralJoin
    return (numbers := np.asarray(key[0], np.int64)).view(np.uint64), index.rows(numbers)
