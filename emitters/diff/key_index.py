"""Finds many rows at once by a number that stands for their key."""

import numpy as np
from numpy.typing import NDArray

from rowline.emitters.diff.hashing import Hashes

_EMPTY = np.uint64(2**64 - 1)
_MAX_PROBES = 1000
_SAMPLE_STEP = 16
_ROWS_AT_ONCE = 1 << 16


class KeyCollisionError(Exception):
    """Two rows have one number, or too many have nearly the same hash."""


class DenseIndex:
    """A slot for each integer from the lowest key to the highest, which spares all hashing."""

    def __init__(self, keys: NDArray[np.int64]) -> None:
        self._lowest, self._highest = int(keys.min()), int(keys.max())
        self._rows = np.full(self._highest - self._lowest + 1, -1, np.int32)
        self._rows[keys - self._lowest] = np.arange(len(keys), dtype=np.int32)
        if np.count_nonzero(self._rows >= 0) < len(keys):
            raise KeyCollisionError

    @staticmethod
    def suits(keys: NDArray[np.int64]) -> bool:
        return int(keys.max()) - int(keys.min()) < 2 * len(keys)

    def rows(self, keys: NDArray[np.int64]) -> NDArray[np.int64]:
        """The row that has each key, or -1."""
        near = np.clip(keys, self._lowest, self._highest)
        return np.where(near == keys, self._rows.take(near - self._lowest), np.int64(-1))


class HashIndex:
    """A table with linear probing. An entry is a hash whose low bits are replaced by its row.

    Sorting the entries puts them in the order of their slots, so the table is filled from front to
    back, and a search can end at the first entry that is too large.
    """

    BYTES_A_ROW = 32
    """At the most, while it is built. The hashes themselves are included."""

    def __init__(self, hashes: Hashes) -> None:
        self._hashes, self._slot_count = hashes, 2 * len(hashes)
        self._row_bits = np.uint64((1 << len(hashes).bit_length()) - 1)
        entries = hashes & ~self._row_bits
        entries |= np.arange(len(hashes), dtype=np.uint64)
        entries.sort()
        self._table = np.full(self._slot_count + _MAX_PROBES + 2, _EMPTY)
        free, alike = 0, []
        for start in range(0, len(entries), _ROWS_AT_ONCE):
            own = entries[start : start + _ROWS_AT_ONCE + 1]
            pairs = np.flatnonzero((own[1:] ^ own[:-1]) <= self._row_bits)
            alike += [own[pairs], own[pairs + 1]]
            free = self._fill(own[:_ROWS_AT_ONCE], free)
        suspects = hashes[np.unique(np.concatenate(alike)) & self._row_bits]
        if len(np.unique(suspects)) < len(suspects):
            raise KeyCollisionError

    def _fill(self, entries: Hashes, free: int) -> int:
        """Put each entry in its own slot or the next free one, and return the next free one."""
        wanted, steps = self._slots(entries), np.arange(len(entries))
        slots = np.maximum.accumulate(np.maximum(wanted - steps, free)) + steps
        if (slots - wanted).max() > _MAX_PROBES:
            raise KeyCollisionError
        self._table[slots] = entries
        return int(slots[-1]) + 1

    def _slots(self, hashes: Hashes) -> NDArray[np.int64]:
        half = np.uint64(32)
        return ((hashes >> half) * np.uint64(self._slot_count) >> half).view(np.int64)

    def rows(self, hashes: Hashes) -> NDArray[np.int64]:
        """The row that has each hash, or -1.

        Most rewrites keep the rows' order. If a sample shows that, the rows in between are guessed.
        """
        sample = self._search(hashes[::_SAMPLE_STEP])
        if 2 * np.count_nonzero(np.diff(sample) == _SAMPLE_STEP) < len(sample):
            return self._search(hashes)
        guessed = (sample[:, None] + np.arange(_SAMPLE_STEP)).ravel()[: len(hashes)]
        guessed.clip(0, len(self._hashes) - 1, out=guessed)
        wrong = np.flatnonzero(self._hashes.take(guessed) != hashes)
        guessed[wrong] = self._search(hashes[wrong])
        return guessed

    def _search(self, hashes: Hashes) -> NDArray[np.int64]:
        found, sought = np.full(len(hashes), -1), np.arange(len(hashes))
        slots = self._slots(hashes)
        while len(sought):
            entries = self._table.take(slots)
            rows = (entries & self._row_bits).view(np.int64)
            near = np.flatnonzero(((entries ^ hashes) <= self._row_bits) & (entries != _EMPTY))
            hits = near[self._hashes.take(rows[near]) == hashes[near]]
            found[sought[hits]] = rows[hits]
            goes_on = (entries <= hashes | self._row_bits) & (entries != _EMPTY)
            goes_on[hits] = False
            rest = np.flatnonzero(goes_on)
            sought, hashes, slots = sought[rest], hashes[rest], slots[rest] + 1
        return found
