"""A 64-bit hash of each row's key. Keys that compare equal, such as two NaNs, hash alike."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]

_ODD, _NULL = np.uint64(0x9E3779B97F4A7C15), np.uint64(0x5851F42D4C957F2D)
_SEED = np.uint64(0xC2B2AE3D27D4EB4F)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
# So many rows stay in the processor's cache from one step to the next.
_ROWS_AT_ONCE = 1 << 15


def hash_rows(columns: Sequence[pa.Array]) -> Hashes:
    """The columns may have any type that is not nested. The high bits are the best mixed."""
    hashes = np.full(len(columns[0]), _SEED)
    for start in range(0, len(hashes), _ROWS_AT_ONCE):
        own = hashes[start : start + _ROWS_AT_ONCE]
        for column in columns:
            part = column.slice(start, len(own))
            words = _words(part)
            _mix(own, np.where(part.is_null(), _NULL, words) if part.null_count else words)
        own *= _ODD
    return hashes


def _mix(hashes: Hashes, words: Hashes) -> Hashes:
    hashes ^= words
    hashes *= _ODD
    hashes ^= hashes >> np.uint64(32)
    return hashes


def _words(array: pa.Array) -> Hashes:
    """One number for each value, and any number for a null."""
    kind = array.type
    if array.null_count == len(array):
        return np.zeros(len(array), np.uint64)
    if pa.types.is_large_string(kind) or pa.types.is_large_binary(kind):
        return _hash_bytes(array)
    if pa.types.is_boolean(kind):
        return np.asarray(array.fill_null(False)).astype(np.uint64)
    if pa.types.is_floating(kind):
        numbers = array.to_numpy(zero_copy_only=False).astype(np.float64)
        # Adding zero turns -0.0 into 0.0.
        return np.where(np.isnan(numbers), _NULL + np.uint64(1), (numbers + 0.0).view(np.uint64))
    width = min(kind.byte_width, 8)
    count = kind.byte_width // width
    stored = np.frombuffer(
        array.buffers()[1], f"u{width}", len(array) * count, array.offset * kind.byte_width
    )
    words: Hashes = stored[::count].astype(np.uint64)
    for place in range(1, count):
        words = _mix(words * _ODD, stored[place::count])
    return words


def _hash_bytes(array: pa.Array) -> Hashes:
    """Takes the next eight bytes of every value that has more, until none has."""
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    padded = np.append(np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]], [np.uint8(0)] * 8)
    word_at: Hashes = np.ndarray(len(padded) - 7, np.uint64, padded, strides=1)
    starts, left = ends[:-1] - ends[0], np.diff(ends)
    hashes = own = left.astype(np.uint64) * _ODD
    if (length := left.min()) == left.max() > 0:
        # Values of one length, such as UUIDs, lie at even steps, which is quicker to read.
        for start in range(0, length, 8):
            _mix(hashes, word_at[start::length][: len(array)] & _LOW_BYTES[min(length - start, 8)])
        return hashes
    rows = np.arange(len(array))
    while len(rows):
        words, shortest = word_at[starts], left.min()
        _mix(own, words & _LOW_BYTES.take(left, mode="clip") if shortest < 8 else words)
        if shortest <= 8:
            hashes[rows] = own
            more = np.flatnonzero(left > 8)
            rows, own, starts, left = rows[more], own[more], starts[more], left[more]
        starts += 8
        left -= 8
    return hashes
