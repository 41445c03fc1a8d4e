"""Searches a file's raw bytes, which include what a database has deleted but not overwritten."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from rowline.audit.locate.mentions import Mentions

_PIECE_BYTES, _OVERLAP_BYTES = 1 << 20, 1 << 16
# How the store's compressed events begin.
_ZLIB_HEADER = b"\x78\x01"
_STEP_BYTES = 256


def pieces(source: IO[bytes]) -> Iterator[bytes]:
    """Read a file in chunks that overlap, so that each value lies whole in one of them."""
    earlier = b""
    while piece := source.read(_PIECE_BYTES):
        yield earlier + piece
        earlier = piece[-_OVERLAP_BYTES:]


def files_with(mentions: Mentions, files: Sequence[Path]) -> Iterator[Path]:
    """Call it in a process of its own: closing a file drops the process's SQLite locks on it."""
    for file in files:
        with suppress(FileNotFoundError), file.open("rb") as source:
            texts = (each for piece in pieces(source) for each in (piece, *_inflated(piece)))
            if any(map(mentions.in_json, texts)):
                yield file


def _inflated(piece: bytes) -> Iterator[bytes]:
    """Decompress each compressed event in a chunk, as far as the chunk has it."""
    start = piece.find(_ZLIB_HEADER)
    while start >= 0:
        stream, parts, at = zlib.decompressobj(), [], start
        with suppress(zlib.error):
            while not stream.eof and at < min(len(piece), start + _OVERLAP_BYTES):
                parts.append(stream.decompress(piece[at : (at := at + _STEP_BYTES)]))
        yield b"".join(parts)
        start = piece.find(_ZLIB_HEADER, start + 1)
