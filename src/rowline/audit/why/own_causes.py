"""Reasons for a change that lie in the job itself, and not in its sources' rows."""

from rowline.audit.replay.replay import REPLAYED
from rowline.audit.why.hop import RowHop
from rowline.audit.why.tested_rows import Hops

_UNCHANGED = "no source row behind it changed"


def change_in_the_job(hop: RowHop, old: Hops) -> str | None:
    """Say so if the job's statement, or the time of its run, changed the rows.

    This replays the new run's statement, at the new run's time, over the old run's sources.
    """
    for earlier, sources in old:
        if not (hop.replay and earlier and earlier.replay and earlier.origin and hop.origin):
            continue
        is_reworded = earlier.origin.sql != hop.origin.sql
        is_comparable = earlier.replay.query.verb == hop.replay.query.verb
        is_replayed = all(each.basis == REPLAYED for each in sources)
        if is_comparable and is_replayed and (is_reworded or hop.replay.reads_clock):
            again = earlier.as_run_by(hop)
            if not again.replay or any(each.basis != REPLAYED for each in again.sources):
                return (
                    "its statement changed" if is_reworded else "it depends on the time of the run"
                )
    return None


def no_change_upstream(hop: RowHop, old: Hops) -> str:
    if lost := [found[0].at.version for each, found in old if not (each and each.origin)]:
        return f"{_UNCHANGED}, but no run is known for its earlier value, in version {lost[0]}"
    statements = {each.origin.sql for each, _ in old if each and each.origin}
    if hop.origin and statements - {hop.origin.sql}:
        return f"{_UNCHANGED}, but its statement did"
    replays = [each.replay for each in (hop, *(each for each, _ in old)) if each and each.replay]
    if any(each.reads_clock for each in replays):
        return f"{_UNCHANGED}, but it depends on the time of the run"
    if any(leaf.is_limited for each in replays for leaf in each.plan.leaves):
        return f"{_UNCHANGED}, but other rows compete with it under a LIMIT"
    return _UNCHANGED
