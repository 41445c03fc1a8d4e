"""Databricks' own lineage, as OpenLineage events.

`exports`, `warehouse` and `lineage_api` read it as `rows`. Rows fold into `runs`, which the
`journal` keeps, so that a run is always told whole. `events` tells it, and `outbox` delivers it.
"""
