"""Roaring bitmaps to and from arrays, and the deletion vector blob that both formats share."""

import struct
import zlib
from array import array
from typing import TYPE_CHECKING

from pyroaring import BitMap64

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_MAGIC = bytes.fromhex("d1d33964")


def span(start: int, end: int) -> BitMap64:
    bitmap = BitMap64()
    if end > start:
        bitmap.add_range(start, end)
    return bitmap


def add_all(bitmap: BitMap64, values: "NDArray[np.int64]") -> None:
    # pyroaring takes an array.array in one call, and anything else element by element.
    packed = array("Q")
    packed.frombytes(values.tobytes())
    bitmap.update(packed)


def offsets(bitmap: BitMap64, start: int, end: int) -> "NDArray[np.int64]":
    """The members in [start, end), less `start`."""
    import numpy as np

    return np.frombuffer((bitmap & span(start, end)).to_array(), np.int64) - start


def parse_blob(blob: bytes, cardinality: int) -> BitMap64:
    """A deletion vector with its length and checksum. Raises ValueError on any damage."""
    if len(blob) < 12 or struct.unpack_from(">I", blob)[0] != len(blob) - 8:
        raise ValueError("its length is not the one recorded")
    payload = blob[4:-4]
    if zlib.crc32(payload) != struct.unpack(">I", blob[-4:])[0]:
        raise ValueError("its checksum does not match")
    return parse_payload(payload, cardinality)


def parse_payload(payload: bytes, cardinality: int) -> BitMap64:
    if payload[:4] != _MAGIC or len(payload) < 12:
        raise ValueError("it does not start with the magic number and a bitmap")
    positions = BitMap64.deserialize(payload[4:])
    if len(positions) != cardinality:
        raise ValueError(f"it holds {len(positions)} positions, and {cardinality} are recorded")
    return positions
