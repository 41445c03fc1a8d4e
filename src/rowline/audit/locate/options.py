"""The options of `locate` and `erase`."""

from collections.abc import Sequence
from pathlib import Path

from rowline._core.arguments import Location
from rowline._core.errors import RowlineError
from rowline._core.settings import DEFAULT_STATE, Settings
from rowline.audit.api import SourceOptions, state_folder

DEFAULT_TAG = "pii"


class LocateOptions(SourceOptions, total=False):
    where_file: Location | None
    downstream: bool
    tag: str | Sequence[str]
    key: str | Sequence[str]


def with_servers_state(options: LocateOptions) -> LocateOptions:
    """Default to the store and the state that the settings give to serve, watch or forward."""
    found, servers = options.copy(), [Settings(name) for name in ("serve", "watch", "forward")]
    found["store"] = found.get("store") or next(
        filter(None, (x.value("store") for x in servers)), None
    )
    if Path(state_folder(found)) == Path(DEFAULT_STATE):
        found["state"] = next(filter(None, (x.value("state") for x in servers)), DEFAULT_STATE)
    elif not Path(state_folder(found)).is_dir():
        raise RowlineError(f"there is no folder {state_folder(found)}; check --state")
    return found
