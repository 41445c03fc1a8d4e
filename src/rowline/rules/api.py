"""`rowline.alerts`: what rules say of a lake's history, or of a branch that is to be published."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from rowline._core.arguments import TableArgument, checked_options
from rowline._core.settings import Settings, log
from rowline.rules.options import AlertOptions

if TYPE_CHECKING:
    from rowline.facets.alerts import Alert


def alerts(table: TableArgument | None = None, **options: Unpack[AlertOptions]) -> list[Alert]:
    """What the rules in the settings say of past commits, oldest first. It notifies nobody.

    `rule` chooses among those rules and the ready-made ones, and `when` is a condition to try.
    With `branch`, only that branch's own commits are judged. An alert's `status` is undecided
    where a rule needs something that is not known.
    """
    from rowline.rules.listing import list_alerts

    checked_options(options, AlertOptions)
    arguments: dict[str, Any] = dict(options)
    settings = Settings("alerts", **arguments).checked()
    return list_alerts(table, settings, options, partial(log.warning, "rowline: %s"))
