"""Checks a watcher's options, and opens its cursors and its evidence folder."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

from rowline._core.arguments import pairing
from rowline._core.errors import RowlineError
from rowline._core.redaction import redact_url
from rowline._core.times import now_millis, to_millis
from rowline.emitters.protocol.follower import Start
from rowline.emitters.protocol.span import parse_bound
from rowline.emitters.storage import typed_location
from rowline.evidence.folder import EvidenceFolder, evidence_location
from rowline.facets.names import parse_alias
from rowline.watch.cursors import Cursors
from rowline.watch.options import WatchOptions
from rowline.watch.pacing import Pacing
from rowline.watch.rules import Assignment, Shard, TableRules
from rowline.watch.standby import WatchLock
from rowline.watch.watched_table import WatchContext
from rowline.watch.watcher import Watcher

_EXAMPLE = "hive://metastore:9083#sales.orders"


@contextmanager
def open_watcher(
    paths: Sequence[str],
    options: WatchOptions,
    put: Callable[[Sequence[bytes]], object],
    state: Path,
) -> Iterator[Watcher]:
    """`put` takes events, and must return only once they are durable."""
    rules = TableRules(
        include=options.include,
        exclude=options.exclude,
        shard=Shard.parse(options.shard),
        keys=[Assignment.parse(each, "--table-key", "id") for each in options.table_key],
        by_key=pairing(options.by) == "key",
        aliases=[Assignment.parse(each, "--table-alias", _EXAMPLE) for each in options.table_alias],
        captures=[Assignment.parse(each, "--capture", "total") for each in options.capture],
        capture_days=options.capture_days,
        counted=options.count_columns,
    )
    for _, alias in rules.aliases:
        parse_alias(alias)
    start, roots = _parse_start(options.start), list(map(typed_location, options.allow_root))
    location = evidence_location(options.evidence, state)
    evidence = EvidenceFolder(location)
    evidence.refuse_newer()

    def lock_for(sources: list[str]) -> WatchLock:
        # Watchers of other tables may share the state folder, and must not wait for each other.
        patterns = sorted(options.include), sorted(options.exclude)
        cursors_url = redact_url(options.cursors or "")
        return WatchLock(state, (sources, patterns, tuple(rules.shard), cursors_url))

    with closing(Cursors(state, options.cursors)) as cursors:
        context = WatchContext(put, cursors, evidence, location, rules, options.namespace, roots)
        pacing = Pacing(options.interval, options.idle_interval)
        yield Watcher(context, paths, start, pacing, lock_for)


def _parse_start(text: str) -> Start:
    if (word := text.strip().lower()) in ("earliest", "latest"):
        return Start() if word == "earliest" else Start(now_millis(), latest=True)
    time = parse_bound(text, end=False)
    if not isinstance(time, datetime):
        raise RowlineError("watching takes --from earliest, latest or a time, not a version")
    return Start(to_millis(time))
