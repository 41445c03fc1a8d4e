"""Rules as users write them, for tests."""

from contextlib import closing

from rowline._core.address import Address
from rowline._core.settings import Settings
from rowline._core.times import to_millis
from rowline.rules.history import Backtest
from rowline.rules.reading import read_rules
from rowline.store.database import Database
from rowline.store.times import BEGINNING
from support.lineage import at, commit


def settings_of(folder, text):
    (folder / "rowline.yml").write_text(text)
    return Settings(config=folder / "rowline.yml").checked()


def alerts_of(store, folder, text, now=0):
    """What the rules in the text give for the store's history, `now` seconds after EPOCH."""
    rules = read_rules(settings_of(folder, text)).rules
    with closing(Database(Address(store.url))) as database, database.reading() as session:
        return Backtest(session, rules, None).of_history(None, BEGINNING, to_millis(at(now)))


def counted(name, version, time, before=1000, inserted=0, updated=0, deleted=0, **more):
    """The events of a commit whose counts are all known. `rows` adds to its facet."""
    rows = {"basis": "row-id", "inserted": inserted, "updated": updated, "deleted": deleted}
    rows |= {"netRows": inserted - deleted, "rowsBefore": before, **more.pop("rows", {})}
    rows = {key: value for key, value in rows.items() if value is not None}
    return commit(name, version, time, name, rows=rows, **{"rowTracking": "enabled"} | more)
