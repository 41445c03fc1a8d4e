"""Where a run's events go, and how long it may wait, from arguments, variables and files."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import yaml

from rowline._core.arguments import Location, as_list
from rowline._core.errors import RowlineError
from rowline._core.settings import DEFAULT_STATE, Settings
from rowline._core.worker import log_and_suppress, working_folder
from rowline._core.yaml_files import read_yaml

UNKNOWN_SINK = "unknown"
_TRANSPORT = "openlineage:"

# The keys that identify a transport's destination. A new token must not make it a different sink.
_TARGET_KEY = re.compile(r"(type|url|endpoint|topic|servers|log_file_path|project_?id|domain_?id)$")


class RunSettings(NamedTuple):
    sinks: list[str]
    state: Path
    timeout: float
    has_sink: bool = True
    """False if no sink is configured, so the events go to the store."""
    mask_sql: bool = False


class Defaults(NamedTuple):
    state: Location = DEFAULT_STATE
    timeout: float = 30.0
    variables: Mapping[str, str] = {}
    """OpenLineage variables for settings that a host, such as Airflow, keeps in its own config."""


_DEFAULTS = Defaults()


def run_settings(
    settings: Settings,
    defaults: Defaults = _DEFAULTS,
    guard: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> RunSettings:
    """Raises on a bad setting. If `guard` suppresses that, events wait until it is corrected."""
    state, timeout, has_sink = defaults.state, defaults.timeout, True
    mask_sql = True  # should the setting be at fault
    with guard():
        mask_sql = settings.is_on("mask_sql")
    sinks = list(map(_absolute_url, settings.values("sink"))) or [UNKNOWN_SINK]
    with guard():
        state = settings.value("state") or state
    with guard():
        timeout = timeout if (given := settings.value("timeout")) is None else _parse_timeout(given)
    with guard():
        urls = _configured_sinks(settings.checked(), defaults)
        sinks, has_sink = urls or [_store_sink(settings, _absolute_folder(state))], bool(urls)
    return RunSettings(sinks, _absolute_folder(state), timeout, has_sink, mask_sql)


def job_settings(settings: Settings, defaults: Defaults = _DEFAULTS) -> RunSettings:
    """The settings of a user's job, which a bad setting must not stop."""
    guard = partial(log_and_suppress, "the settings cannot be used")
    return run_settings(settings, defaults, guard)


def _configured_sinks(settings: Settings, defaults: Defaults) -> list[str]:
    """The `sink` setting, or else OpenLineage's transport, if one is configured."""
    urls = list(map(_absolute_url, settings.values("sink")))
    if urls and _TRANSPORT not in urls:
        return urls
    transport = _transport_sink({**os.environ, **defaults.variables})
    return [(transport or url) if url == _TRANSPORT else url for url in urls] or as_list(transport)


def _store_sink(settings: Settings, state: Path) -> str:
    if (store := settings.value("store")) and store != "none":
        return _absolute_url(store)
    return f"sqlite:{quote(str(state))}/store.db"


def _absolute_folder(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.normpath(os.path.join(working_folder(), os.path.expanduser(path))))


def _absolute_url(url: str) -> str:
    """Make a relative file or SQLite URL absolute, as jobs in other folders may share an outbox."""
    return re.sub(
        r"^(file|sqlite):(?=[^/~])", lambda m: f"{m[0]}{quote(working_folder())}/", url.strip()
    )


def lineage_disabled() -> bool:
    return os.environ.get("OPENLINEAGE_DISABLED", "").strip().lower() == "true"


def _parse_timeout(value: Any) -> float:
    try:
        seconds = float(value)
    except (TypeError, ValueError):
        seconds = 0
    if not 0 < seconds <= 86400:
        raise RowlineError(f"timeout must be a number of seconds, up to 86400, not {value!r}")
    return seconds


def _transport_sink(variables: Mapping[str, str]) -> str | None:
    """The `openlineage:` sink, named by a hash of its destination. None if it sends nowhere."""
    config = variables.get("OPENLINEAGE_CONFIG", "")
    files = (config, "openlineage.yml", os.path.expanduser("~/.openlineage/openlineage.yml"))
    file = next(filter(os.path.isfile, files), None)
    document = file and read_yaml(Path(file), partial(yaml.load, Loader=yaml.BaseLoader))
    settings: dict[str, Any] = {"": document.get("transport") if type(document) is dict else None}
    for name, value in variables.items():
        if re.match("OPENLINEAGE_(URL|ENDPOINT|_TRANSPORT)", name):
            settings[name] = json.loads(value) if value.startswith("{") else value
    target = sorted(_target_settings("", settings))
    kinds = {value for name, value in target if name.endswith("type")}
    if not (kinds - {"console", "noop"} if kinds else variables.get("OPENLINEAGE_URL")):
        return None
    digest = hashlib.sha256(json.dumps(target).encode()).hexdigest()[:8]
    return f"openlineage:?name=openlineage:{digest}"


def _target_settings(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _target_settings(f"{name}_{key}".lower(), inner)
    elif value and _TARGET_KEY.search(name) and "auth" not in name:
        # Outboxes store the name that is hashed from this, so it cannot follow `redact_url`.
        text = str(value)
        yield name, text.replace(urlsplit(text).netloc.rpartition("@")[0] + "@", "", 1)
