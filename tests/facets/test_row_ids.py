"""How id sets are written in events."""

import hashlib
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from pyroaring import BitMap64

from rowline.facets.row_ids import encode

_near_edges = st.sampled_from([0, 2**16 - 4, 2**32 - 4, 2**63 - 9])
_ids = st.sets(st.builds(int.__add__, _near_edges, st.integers(0, 8)))


@given(_ids)
def test_ranges_are_inclusive_ascending_and_as_few_as_can_be(ids):
    ranges = encode(BitMap64(ids))["ranges"]
    assert {n for first, last in ranges for n in range(first, last + 1)} == ids
    assert all(one[1] + 1 < following[0] for one, following in pairwise(ranges))


def test_more_than_512_ranges_are_named_by_hash():
    assert len(encode(BitMap64(range(0, 1024, 2)))["ranges"]) == 512
    ids, saved = BitMap64(range(0, 1026, 2)), {}

    def save(digest, payload):
        saved[digest] = payload
        return "file:///evidence"

    encoded = encode(ids, save)
    [(digest, payload)] = saved.items()
    assert encoded == {"sha256": hashlib.sha256(payload).hexdigest(), "uri": "file:///evidence"}
    assert BitMap64.deserialize(payload) == ids
    assert encode(ids) == {"sha256": digest}


@given(st.integers(1, 5), st.integers(600, 3000))
def test_equal_sets_have_one_hash_however_they_were_built(length, runs):
    by_ranges = BitMap64()
    by_ranges.add_range(0, runs * 50)
    for run in range(runs):
        by_ranges.remove_range(run * 50 + length, (run + 1) * 50)
    assert encode(by_ranges) == encode(BitMap64(list(by_ranges)))
