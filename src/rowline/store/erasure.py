"""Puts other bytes in the place of kept events, where that changes no lineage."""

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from rowline.facets.envelope import Envelope, EnvelopeError, read_envelope
from rowline.store.database import Database
from rowline.store.facts import Facts
from rowline.store.kept_events import KeptEvent
from rowline.store.reading.aspects import SCHEMA_ASPECTS
from rowline.store.reading.event import read_facts
from rowline.store.writing import batch

_TABLES_WITH_TEXT = ("store_events", "store_descriptions", "store_runs", "store_steps")
_ALERT_TEXTS = {"store_alerts": "record", "store_messages": "event"}


def lineage_of(event: bytes) -> tuple[Envelope, Facts] | None:
    """All that an event says, less its prose and its statement's hash. None for no event."""
    try:
        envelope = read_envelope(event)
    except EnvelopeError:
        return None
    try:
        facts = read_facts(event)
    except Exception:  # the store makes nothing of it either
        return envelope, Facts()
    runs = [structs.replace(run, sql_hash=run.sql_hash and "any") for run in facts.runs]
    schemas = [
        (each._replace(value=repr([column[:2] for column in json.loads(each.value)])), time)
        for each, time in facts.descriptions
        if each.aspect in SCHEMA_ASPECTS
    ]
    return envelope, replace(facts, runs=runs, descriptions=schemas)


def replace_events(database: Database, pairs: Iterable[tuple[KeptEvent, bytes]]) -> None:
    """An event keeps its digest, so a copy of the original that arrives later is dropped."""
    with database.writing() as session:
        describes_otherwise = False
        for old, new in pairs:
            query = "UPDATE store_events SET body = :body WHERE serial = :serial"
            session.rows(query, body=zlib.compress(new, 1), serial=old.serial)
            before, after = batch.read(old.body), batch.read(new)
            describes_otherwise |= before.descriptions != after.descriptions
            # Steps are folded by these hashes, so they must be those that a rebuild would give.
            for was, now in zip(before.runs, after.runs, strict=True):
                for table in ("store_runs", "store_steps") if was.sql_hash != now.sql_hash else ():
                    query = f"UPDATE {table} SET facts = replace(facts, :was, :now) WHERE id = :id"
                    session.rows(query, was=was.sql_hash, now=now.sql_hash, id=was.id)
        if describes_otherwise:
            batch.rebuild(session)


class AlertText(NamedTuple):
    """The JSON of an alert that was raised, or of a message that waits for the queue."""

    table: str
    id: str
    json: bytes


def alert_texts(database: Database) -> Iterator[AlertText]:
    with database.reading() as session:
        for table, column in _ALERT_TEXTS.items():
            rows = session.rows(f"SELECT id, {column} FROM {table} WHERE {column} IS NOT NULL")
            yield from (AlertText(table, key, text.encode()) for key, text in rows)


def replace_alert_texts(database: Database, texts: Iterable[AlertText]) -> None:
    with database.writing() as session:
        for table, key, text in texts:
            column = _ALERT_TEXTS[table]
            query = f"UPDATE {table} SET {column} = :text WHERE id = :id AND {column} IS NOT NULL"
            session.rows(query, text=text.decode(), id=key)


def compact(database: Database) -> None:
    database.compact([*_TABLES_WITH_TEXT, *_ALERT_TEXTS])
