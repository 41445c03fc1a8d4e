"""The options of `locate` and `erase`."""

from collections.abc import Sequence

from rowline._core.arguments import Location
from rowline.audit.api import SourceOptions

DEFAULT_TAG = "pii"


class LocateOptions(SourceOptions, total=False):
    where_file: Location | None
    downstream: bool
    tag: str | Sequence[str]
    key: str | Sequence[str]
    store: str | None
