"""The hashes of keys, and their index, against Python's own equality and its dict."""

import math
from decimal import Decimal
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from rowline.emitters.diff import key_index
from rowline.emitters.diff.hashing import hash_rows
from rowline.emitters.diff.key_index import HashIndex, KeyCollisionError

TEXTS = ["", "\0", "a", "a\0", "12345678", "123456789", "12345678\0", "é" * 20, "é" * 19 + "è"]
VALUES = {
    pa.large_string(): TEXTS,
    pa.large_binary(): [bytes([n]) * 16 for n in range(3)],
    pa.bool_(): [True, False],
    pa.int32(): [0, -1, 1],
    pa.int64(): [0, -1, 2**32, -(2**63)],
    pa.float32(): [0.0, -0.0, math.nan, 1.5],
    pa.float64(): [0.0, -0.0, math.nan, -math.nan, math.inf],
    pa.decimal128(38, 0): [Decimal(n) for n in (0, -1, 2**64, 2**64 - 1)],
    pa.timestamp("us", "UTC"): [0, 1],
    pa.null(): [None],
}


def test_two_keys_have_one_hash_exactly_when_they_are_equal():
    random = Random(0)
    for _ in range(200):
        kinds, by_key = random.choices(list(VALUES), k=random.randint(1, 3)), {}
        # A key's hash must not depend on the other rows of its batch, or on where it is sliced.
        for count in (2, 2, 3, 40):
            rows = [[random.choice([*VALUES[kind], None]) for kind in kinds] for _ in range(count)]
            columns = map(pa.array, zip(*rows, strict=True), kinds)
            for row, found in zip(rows[1:], hash_rows([c[1:] for c in columns]), strict=True):
                key = tuple("NaN" if value != value else value for value in row)
                assert by_key.setdefault(key, found) == found
        assert len(set(by_key.values())) == len(by_key), kinds


@pytest.mark.parametrize("count", [1, 2, 255, 256, 5000])
@pytest.mark.parametrize("keeps_order", [False, True])
def test_the_index_finds_what_a_dict_finds(monkeypatch, count, keeps_order):
    monkeypatch.setattr(key_index, "_ROWS_AT_ONCE", 100)
    random = np.random.default_rng(count)
    known = random.integers(0, 2**64, count, np.uint64)
    # Some differ only in the bits that the index gives to the row, and some lie at either end.
    known[1::7] = known[::7][: len(known[1::7])] ^ np.uint64(1)
    known[-1], known[count // 2] = 2**64 - 1, 0 if count > 2 else 2**64 - 1
    sought = np.where(random.random(count) < 0.02, known ^ np.uint64(2), known)
    sought = sought[random.random(count) > 0.01] if keeps_order else random.permutation(sought)
    rows = {each: row for row, each in enumerate(known.tolist())}
    assert HashIndex(known).rows(sought).tolist() == [rows.get(x, -1) for x in sought.tolist()]
    for repeated in random.choice(known, 5):
        with pytest.raises(KeyCollisionError):
            HashIndex(np.append(known, repeated))


def test_hashes_that_crowd_one_slot_are_refused():
    with pytest.raises(KeyCollisionError):
        HashIndex(np.arange(5000, dtype=np.uint64))
