"""Checking every sink, queue, store and table root in the settings, in parallel."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rowline._core.errors import RowlineError
from rowline._core.redaction import redact_url
from rowline._core.settings import Settings
from rowline.collector.sinks import Checked
from rowline.rules.reading import read_rules
from rowline.service import checks

SETTINGS = (
    *("state", "queue", "store", "cursors", "evidence", "sink"),
    *("watch", "include", "exclude", "allow-root"),
)
_KINDS = ("state", "queue", "store", "cursors", "evidence", "tables", "sink", "rule", "destination")


class _Check(NamedTuple):
    kind: str
    name: str
    arguments: tuple[object, ...]


def check(setups: Iterable[Mapping[str, Any]], timeout: float) -> tuple[list[dict[str, str]], bool]:
    """Check each command's `SETTINGS`. Returns the results, and whether all came in time."""
    unique = dict.fromkeys(each for setup in setups for each in _checks(setup))
    outcomes: dict[_Check, tuple[str, str]] = {}

    def run(each: _Check) -> None:
        outcomes[each] = _outcome(each)

    threads = [threading.Thread(target=run, args=[each], daemon=True) for each in unique]
    deadline = time.monotonic() + timeout
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    finished = dict(outcomes)
    timed_out = f"no answer in {timeout:g} s; check the address and the network, or --timeout"
    records = []
    for each in sorted(unique, key=lambda each: _KINDS.index(each.kind)):
        status, detail = finished.get(each, ("fault", timed_out))
        records.append({"status": status, "kind": each.kind, "name": each.name, "detail": detail})
    return records, len(finished) == len(unique)


def _checks(setup: Mapping[str, Any]) -> Iterator[_Check]:
    if "state" in setup:
        yield _Check("state", str(Path(setup["state"])), (Path(setup["state"]),))
    for kind in ("queue", "store"):
        if (url := setup.get(kind)) and (kind, url) != ("store", "none"):
            yield _Check(kind, checks.safe_name(url), (url,))
    if url := setup.get("cursors"):
        yield _Check("cursors", redact_url(url) if "://" in url else "...", (url,))
    if folder := setup.get("evidence"):
        yield _Check("evidence", redact_url(folder), (folder,))
    rules = [tuple(setup.get(name) or ()) for name in ("include", "exclude", "allow-root")]
    for path in setup.get("watch") or ():
        yield _Check("tables", redact_url(path), (path, *rules))
    if settings := setup.get("rules"):
        yield from _rule_checks(settings, setup["rules-store"])
    names = []
    for url in setup.get("sink") or ():
        names.append(checks.safe_name(url))
        yield _Check("sink", names[-1], (url, names.count(names[-1]) > 1))


def _rule_checks(settings: Settings, store: str | None) -> Iterator[_Check]:
    try:
        rules = read_rules(settings)
    except RowlineError as error:
        yield _Check("rule", "rules", (error, store))
        return
    yield from (_Check("rule", each.name, (each, store)) for each in rules.rules)
    yield from (_Check("destination", checks.safe_name(e.sink), (e,)) for e in rules.destinations)


def _outcome(check: _Check) -> tuple[str, str]:
    try:
        checked: Checked = getattr(checks, check.kind)(*check.arguments)
    except RowlineError as error:
        return "fault", " ".join(str(error).replace(f"{check.name}: ", "").split())
    except Exception as error:
        # Another library's message may hold a secret.
        return "fault", f"the check raised {type(error).__name__}; check its address and options"
    if checked.unverified:
        return "partial", f"{checked.verified}; not verified: {checked.unverified}"
    return "ok", checked.verified
