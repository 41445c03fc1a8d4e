"""What a user can ask of `rowline alerts`."""

from collections.abc import Sequence
from datetime import date
from typing import TypedDict

from rowline._core.arguments import Location


class AlertOptions(TypedDict, total=False):
    since: str | date | None
    rule: str | Sequence[str]
    when: str | None
    branch: str | None
    key: str | Sequence[str]
    allow_root: Location | Sequence[Location]
    state: Location
    store: str | None
