"""The options of `why`."""

from collections.abc import Sequence

from rowline._core.arguments import VersionOrTime
from rowline.audit.api import SourceOptions


class WhyOptions(SourceOptions, total=False):
    at: VersionOrTime
    changed: bool
    column: str | None
    key: str | Sequence[str]
    depth: int | None
    replay_timeout: float | None
