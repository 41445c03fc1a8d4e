"""The options of the questions that a server can answer."""

from typing import TypedDict

from rowline.audit import api, verbs
from rowline.audit.locate import options as locate
from rowline.audit.why import options as why
from rowline.rules.options import AlertOptions


class _Served(TypedDict, total=False):
    server: str | None


class TraceOptions(api.AuditOptions, _Served): ...


class ChangesOptions(api.ChangesOptions, _Served): ...


class DiffOptions(verbs.DiffOptions, _Served): ...


class BlameOptions(verbs.BlameOptions, _Served): ...


class WhyOptions(why.WhyOptions, _Served): ...


class LocateOptions(locate.LocateOptions, _Served): ...


class AlertsOptions(AlertOptions, _Served): ...
