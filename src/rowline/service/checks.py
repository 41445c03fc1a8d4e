"""The checks of `rowline check`, one for each kind. Each returns what it verified, or raises.

Checks run in threads, where imports can deadlock, so this module imports everything up front.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from sqlalchemy.exc import SQLAlchemyError

from rowline._core.address import Address
from rowline._core.errors import RowlineError
from rowline._core.filesystem import require_writable
from rowline._core.redaction import redact_url
from rowline._core.text import counted, first_of
from rowline.collector.delivery.routes import open_routes
from rowline.collector.delivery.state import FILE_NAME as DELIVERY_STATE
from rowline.collector.delivery.state import DeliveryState
from rowline.collector.imports.state import FILE_NAME as IMPORTS
from rowline.collector.imports.state import ImportState
from rowline.collector.queues.embedded import FILE_NAME as QUEUE
from rowline.collector.queues.embedded import EmbeddedQueue
from rowline.collector.queues.kafka.bookmarks import Bookmarks
from rowline.collector.queues.kafka.topic import Topic
from rowline.collector.queues.kafka.writer import TopicWriter
from rowline.collector.sinks import CheckableSink, Checked
from rowline.collector.sinks.kafka import check_topic
from rowline.emitters.storage import Storage, typed_location
from rowline.emitters.tables.table import Table
from rowline.rules.conditions import refuse_bad_conditions
from rowline.rules.rule import Destination, Rule
from rowline.service.alerting import refuse_bad_destination
from rowline.store.database import Database, first_line
from rowline.store.store import FILE_NAME as STORE
from rowline.store.store import store_url
from rowline.watch.cursors import FILE_NAME as CURSORS
from rowline.watch.cursors import Cursors, connect
from rowline.watch.rules import TableRules
from rowline.watch.sources import Failure, open_source

MAX_TABLES = 20


def safe_name(url: str) -> str:
    try:
        return Address(url).name
    except RowlineError:
        # Any part of a URL that cannot be read may be a secret.
        scheme = re.match(r"[a-z0-9+]+://", url.strip())
        return f"{scheme[0] if scheme else ''}..."


def sink(url: str, duplicate_name: bool) -> Checked:
    with open_routes([url, url] if duplicate_name else [url]) as (route,):
        if isinstance(route.sink, CheckableSink):
            return route.sink.check()
    return Checked("its options are valid", "its receiver, as this sink has no check")


def rule(read: Rule | RowlineError, store_url: str | None) -> Checked:
    if isinstance(read, RowlineError):
        raise read
    if store_url == "none":
        raise RowlineError("rules need a store, and it is set to none")
    notifies = f"notifies {', '.join(read.notify)}" if read.notify else "notifies no destination"
    if not read.when:
        return Checked(f"it is the ready-made {read.use}, and {notifies}")
    if refuse_bad_conditions(store_url or "sqlite:", [read]):
        return Checked(f"its condition is valid, and it {notifies}")
    return Checked(f"it {notifies}", "its condition, until rowline has made or upgraded the store")


def destination(read: Destination) -> Checked:
    refuse_bad_destination(read)
    return sink(read.sink, duplicate_name=False)


def queue(url: str) -> Checked:
    address = Address(url)
    if address.scheme != "kafka":
        raise RowlineError("give kafka://HOST:PORT/TOPIC, or nothing for the embedded queue")
    with closing(Topic(address)) as topic, closing(TopicWriter(address, topic)):
        address.refuse_unknown_options()
        checked = check_topic(topic, ("READ", "WRITE"))
    groups = "the right to its consumer groups"
    return Checked(checked.verified, ", and ".join(filter(None, (checked.unverified, groups))))


def store(url: str) -> Checked:
    address = Address(url)
    with closing(Database(address)) as database:
        address.refuse_unknown_options()
        return Checked(database.check())


def state(folder: Path) -> Checked:
    writable = require_writable(folder, folder=True)
    for file in folder.glob("*.db"):
        require_writable(file, folder=False)
    openers: dict[str, Callable[[], object]] = {
        QUEUE: lambda: EmbeddedQueue(folder, max_bytes=0).close(),
        "kafka.db": lambda: Bookmarks(folder).close(),
        DELIVERY_STATE: lambda: DeliveryState(folder).close(),
        CURSORS: lambda: Cursors(folder).close(),
        IMPORTS: lambda: ImportState(folder, ()).close(),
        STORE: lambda: store(store_url(folder / STORE)),
    }
    opened = [name for name in openers if (folder / name).exists()]
    try:
        for name in opened:
            openers[name]()
    except RowlineError as error:
        remedy = "restore the file, or give another --state"
        raise RowlineError(_add_remedy(str(error), remedy)) from None
    return Checked(f"{writable}; opened {', '.join(opened)}" if opened else writable)


def cursors(url: str) -> Checked:
    engine = connect(Path(), url)
    try:
        engine.connect().close()
    except SQLAlchemyError as error:
        cause = first_line(error)
        raise RowlineError(f"{cause}; check the URL's host, database, user and password") from None
    finally:
        engine.dispose()
    return Checked("PostgreSQL lets the user in", "the right to create and write tables")


def evidence(text: str) -> Checked:
    location = typed_location(_refuse_secrets(text))
    if location.startswith("/"):
        return Checked(require_writable(Path(location), folder=True))
    try:
        Storage([location]).children(location)
    except RowlineError as error:
        raise RowlineError(_add_remedy(str(error), "check its spelling and credentials")) from None
    return Checked("it can be listed", "the right to write there")


def tables(
    text: str, include: Sequence[str], exclude: Sequence[str], allow_roots: Sequence[str]
) -> Checked:
    allowed = [typed_location(root) for root in allow_roots]
    source = open_source(_refuse_secrets(text), TableRules(include, exclude), allowed)
    wanted = (t for t in source.discover() if isinstance(t, Failure) or source.covers(t.label))
    problems = []
    try:
        found = list(islice(wanted, MAX_TABLES + 1))
    except RowlineError as error:
        raise RowlineError(_add_remedy(str(error), "check its spelling and credentials")) from None
    for each in found[:MAX_TABLES]:
        if isinstance(each, Failure):
            problems.append(f"{each.label}: {each.error}")
            continue
        try:
            table = Table(each.label, allowed)
            with table.naming_errors():
                table.log.schema()
        except RowlineError as error:
            problems.append(str(error))
    if problems:
        remedy = "check the credentials and the files, or skip it with --exclude"
        raise RowlineError(first_of([_add_remedy(each, remedy) for each in problems]))
    if not found:
        return Checked("it can be listed, and holds no table yet", "that the location is right")
    read = f"read the log of {counted(min(len(found), MAX_TABLES), 'table')}"
    return Checked(read, "the other tables" if found[MAX_TABLES:] else "")


def _add_remedy(problem: str, remedy: str) -> str:
    """Append a remedy, unless the message has its own, which follows a semicolon."""
    return problem if ";" in problem else f"{problem}; {remedy}"


def _refuse_secrets(location: str) -> str:
    """Refuse a location that holds a secret, because errors quote the location."""
    if redact_url(location) != location:
        raise RowlineError("a URL cannot hold a password or a query; set those in the environment")
    return location
