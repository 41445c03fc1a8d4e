"""An answer on its way from a server to a client."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import msgspec
from msgspec import Struct, structs

from rowline._core import wire
from rowline._core.client import Client
from rowline._core.errors import safe_message
from rowline.audit import formats
from rowline.audit.stream import RecordStream
from rowline.emitters.protocol.change import Column
from rowline.questions.answer import Answer, Ending


class _Heading(Struct):
    columns: tuple[Column, ...]
    key: list[tuple[str, ...]]
    lines: tuple[str, ...]


def write(answer: Answer, media_type: str, file: IO[bytes]) -> bool:
    """Stream an answer, and return whether it is complete. If not, it ends with the error."""
    schema, tables, columns, key = answer.records
    heading = _Heading(tuple(map(_described, columns)), list(key), answer.lines)
    arrow = wire.Writer(file, schema, heading) if media_type == wire.ARROW else None
    try:
        for table in filter(len, tables):
            arrow.write(table) if arrow else formats.write_jsonl([table], columns, file)
            file.flush()
        ending = answer.ending()
    except Exception as error:
        ending = Ending(error=safe_message(error))
    if arrow:
        arrow.end(ending, is_whole=not ending.error)
    elif ending.error:
        file.write(msgspec.json.encode({"error": ending.error}) + b"\n")
    else:
        lines = (
            ending.lines if schema.names == list(answer.lines) else [*answer.lines, *ending.lines]
        )
        file.write(msgspec.json.encode({"end": structs.replace(ending, lines=lines)}) + b"\n")
    file.flush()
    return not ending.error


def _described(column: Column) -> Column:
    return structs.replace(column, default=None, fields=tuple(map(_described, column.fields)))


@contextmanager
def from_server(url: str, path: str, question: dict[str, object]) -> Iterator[Answer]:
    with Client(url).request("POST", path, question, wire.ARROW) as response:
        reader = wire.Reader(response)
        heading = msgspec.json.decode(reader.heading, type=_Heading)

        def ending() -> Ending:
            for _ in reader.tables():
                pass
            found = msgspec.json.decode(reader.ending, type=Ending)
            for each in found.warnings:
                logging.getLogger("rowline").warning("%s", each)
            return found

        records = RecordStream(reader.schema, reader.tables(), heading.columns, heading.key)
        yield Answer(records, ending, heading.lines)
