"""The month's events. It models jobs and their accidents, and knows nothing of how rules work."""

import math
import random
from collections import defaultdict
from dataclasses import dataclass, field

from support.lineage import DAY, at, commit, run, run_id, table

HOUR, DAYS = 3600, 30
COLUMNS = ("id", "status", "amount", "email", "tier", "country", "note", "legacy")
SPARK = "Apache-Spark/4.1.3"


@dataclass
class Incident:
    what: str
    rule: str
    table: str
    version: str
    aftermath: set = field(default_factory=set)
    """The versions that put it right. An alert on one of them is neither wanted nor false."""


def is_weekend(time):
    return at(time).weekday() >= 5


def traffic(time):
    """A night has a fifth of a noon's traffic, and a weekend two fifths of a weekday's."""
    daily = 0.6 - 0.4 * math.cos(2 * math.pi * (time % DAY) / DAY)
    return daily * (0.4 if is_weekend(time) else 1) * (1 + time / DAY / 300)


class Table:
    """Keeps count of its rows, and writes each commit with its run's events."""

    def __init__(self, lake, name, rows, *, counted=False):
        self.lake, self.name, self.rows, self.counted = lake, name, rows, counted
        self.version, self.tracking, self.columns = 100, "enabled", list(COLUMNS)

    def write(self, time, job, operation, inserted=0, updated=0, deleted=0, **more):
        """With no `job`, the writer sends no event. Returns the version."""
        inserted, updated, deleted = (round(each) for each in (inserted, updated, deleted))
        deleted = min(deleted, self.rows)
        updated = min(updated, self.rows - deleted)
        rows = {"inserted": inserted, "updated": updated, "deleted": deleted, "copied": 0}
        rows |= {"netRows": inserted - deleted, "rowsBefore": self.rows}
        rows["basis"] = "row-id" if self.tracking == "enabled" else "writer"
        if more.pop("renumbered", False):
            rows |= {"renumbered": True, "basis": "writer", "reason": "rows lost their ids"}
        changed = more.pop("changed", {})
        if self.counted:
            counts = {name: math.ceil(updated * changed.get(name, 0)) for name in self.columns}
            rows["changedColumns"] = counts if updated else {}
        self.rows += inserted - deleted
        self.version += 1
        if "kind" not in more:
            self.last_write = str(self.version)
        writer = {"engine": more.pop("engine", SPARK), "user": more.pop("user", "etl")}
        path, events = f"/{self.name}", self.lake.events
        if more.pop("stamped", False):
            writer["stamp"] = {"runId": run_id(job), "jobNamespace": "etl", "jobName": job}
        elif job:
            source = more.pop("source", None)
            read = {name: [(source, name)] for name in ("id", "amount", "country") if source}
            output = table(path, version=self.version, columns=read)
            label = job, self.name, self.version
            inputs = [source] if source else []
            events += run(job, time - 20, inputs, [output], end=time + 3, label=label)
        more |= {"operation": operation, "rowTracking": self.tracking, "writer": writer}
        described = {"schema": self.columns}
        events += commit(path, self.version, time, self.name, rows=rows, dataset=described, **more)[
            1:
        ]
        self.lake.commits[self.name] += 1
        return str(self.version)

    def alter(self, time, change, column, **types):
        if change != "type":
            (self.columns.append if change == "add" else self.columns.remove)(column)
        changes = [{"change": change, "column": column, **types}]
        return self.write(time, None, "ALTER", kind="metadata", schemaChanges=changes, user="dba")

    def compact(self, time):
        self.write(time, "compact", "OPTIMIZE", kind="maintenance")


class Lake:
    def __init__(self, seed, scale=1):
        """`scale` is how many tables there are of each kind that has no incident."""
        self.random = random.Random(seed)
        self.events, self.incidents, self.commits = [], [], defaultdict(int)
        self.append_only, self.streams = [], []
        kinds = {
            self.stream: ("stall", "update", "delete", "duplicates"),
            self.merged: ("mass delete", "new column", "stranger", "notebook", "stall", "drop"),
            self.merged_in_office_hours: ("renumber", "tracking off", "stall", "retype"),
            self.refreshed: ("half a refresh", "empty refresh", "stall"),
            self.loaded_on_weekdays: ("stall", "trickle", "duplicates"),
            self.emptied_and_loaded: (),
            self.staged: (),
            self.weekly: (),
            self.by_hand: (),
            self.small_and_volatile: (),
            self.synced_unreported: (),
        }
        for make, accidents in kinds.items():
            if make == self.stream:
                # One stream takes all its accidents, so that streams do not swamp the count.
                make("stream/hit", accidents)
                continue
            for number, accident in enumerate([*accidents, *[None] * scale]):
                make(f"{make.__name__}/t{number}", accident)

    def noise(self, sigma=0.2):
        return self.random.lognormvariate(0, sigma)

    def when(self):
        """The time of an accident: in working hours, once the table has half a month behind it."""
        while is_weekend(time := self.random.randrange(16, DAYS - 4) * DAY):
            pass
        return time + self.random.uniform(9, 14) * HOUR

    def plant(self, what, rule, own, version):
        self.incidents.append(Incident(what, rule, own.name, version))
        return self.incidents[-1]

    def schedule(self, period, *, first=0.0, jitter=0.03, keep=lambda _: True):
        """Each run takes its own time, and one in thirty is retried and ends later."""
        for time in range(int(first), DAYS * DAY, period):
            retry = self.random.uniform(0.05, 0.2) * min(period, 8 * HOUR)
            delay = self.random.uniform(0, jitter * period) + retry * (
                self.random.random() < 1 / 30
            )
            if keep(time):
                yield time + delay

    def with_stall(self, own, times, start, length):
        """Each time that is not lost to the stall, with how many runs' worth of data it has."""
        incident, missed = None, 0
        for time in times:
            if start is not None and start <= time and (not missed or time < start + length):
                incident = incident or self.plant("stall", "late", own, own.last_write)
                missed += 1
                continue
            following = str(own.version + 1)
            yield time, 1 + missed
            if missed:
                incident.aftermath.add(following)
                start, missed = None, 0

    def stream(self, name, accidents):
        own = Table(self, name, 5_000_000)
        self.append_only.append(name)
        self.streams.append(name)
        due = sorted((self.when(), each) for each in accidents if each != "stall")
        # A restart for a deployment takes ten minutes, after which the stream catches up.
        restarts = {self.random.randrange(DAYS * 144) for _ in range(6)}
        times = self.schedule(600, keep=lambda time: time // 600 not in restarts)
        last = compacted = 0
        for time, _ in self.with_stall(own, times, self.when(), 4 * HOUR):
            rows = 5 * (time - last if last else 600) * traffic(time) * self.noise()
            accident = due.pop(0)[1] if due and due[0][0] < time and time - last < 900 else None
            rows, last = rows * (25 if accident == "duplicates" else 1), time
            version = own.write(time, "ingest", "STREAMING UPDATE", rows, stamped=True)
            if accident == "duplicates":
                self.plant("a topic is read again", "unusual-size", own, version)
            elif accident:
                counts = {
                    "updated" if accident == "update" else "deleted": self.random.randint(1, 50)
                }
                version = own.write(time + 60, "fix_up", accident.upper(), **counts)
                self.plant(f"{accident} of events", "append-only", own, version)
            elif time - compacted > 6 * HOUR:
                own.compact(compacted := time + 90)

    def merged_in_office_hours(self, name, accident):
        self.merged(name, accident, lambda t: not is_weekend(t) and 7 <= t % DAY // HOUR <= 19)

    def merged(self, name, accident, keep=lambda _: True):
        """An hourly MERGE, a weekly erasure, a nightly rollup, and harmless changes of schema."""
        own = Table(self, name, self.random.randint(200_000, 2_000_000), counted=True)
        rollup, job = Table(self, f"{name}_rollup", 400), f"merge_{name}"
        due, tidied, day = self.when(), self.when(), 0
        times = self.schedule(HOUR, keep=keep)
        for time, runs in self.with_stall(
            own, times, due if accident == "stall" else None, 5 * HOUR
        ):
            size = 2000 * traffic(time) * runs
            changed = {"status": 0.9, "amount": 0.3, "email": 0.01 * (self.random.random() < 0.2)}
            # Tiers are worked out on Mondays.
            changed["tier"] = 0.5 * (at(time).weekday() == 0 and time % DAY // HOUR == 9)
            changed["score"] = 0.5
            now, accident = (accident, None) if time > due else (None, accident)
            if now == "new column":
                changed["country"] = 0.4
            counts = size * self.noise(), size * self.noise(), size * self.noise() / 20
            if now == "mass delete":
                counts = *counts[:2], own.rows * self.random.uniform(0.35, 0.9)
            before = own.rows
            version = own.write(time, job, "MERGE", *counts, changed=changed)
            if now == "new column":
                self.plant("a MERGE sets one column too many", "new-column-change", own, version)
            elif now == "mass delete":
                incident = self.plant(
                    "a MERGE deletes what its source lacks", "shrink", own, version
                )
                back = own.write(time + 900, None, "RESTORE", before - own.rows, kind="rollback")
                incident.aftermath.add(back)
            elif now:
                self.meddle(own, time + 600, now)
            if time > tidied:
                own.alter(time + 1000, "drop", "legacy", before="string")
                own.alter(time + 1010, "add", "score", after="double")
                tidied = math.inf
            if time // DAY > day:
                day = time // DAY
                own.compact(time + 1200)
                size = 400 * self.noise(0.02)
                counts = {"inserted": size, "deleted": rollup.rows, "source": f"/{name}"}
                rollup.write(time + 1500, f"roll_up_{name}", "WRITE", **counts)
                if at(time).weekday() == 2:
                    own.write(time + 1300, "erase", "DELETE", deleted=40 * self.noise(0.5))

    def meddle(self, own, time, accident):
        update = {"updated": 300, "changed": {"status": 1}}
        if accident == "stranger":
            version = own.write(time, None, "UPDATE", engine="Trino 480", user="sam", **update)
            self.plant("an UPDATE from a console", "unknown-writer", own, version)
        elif accident == "notebook":
            version = own.write(time, "scratch_notebook", "UPDATE", **update)
            self.plant("a test job writes to production", "new-writer", own, version)
        elif accident == "renumber":
            version = own.write(time, "compact", "OPTIMIZE", kind="maintenance", renumbered=True)
            self.plant("a compaction loses the row ids", "lineage-break", own, version)
        elif accident == "tracking off":
            own.tracking = "supported"
            version = own.write(time, None, "SET TBLPROPERTIES", kind="metadata")
            self.plant("row tracking is switched off", "lineage-break", own, version)
        elif accident == "drop":
            version = own.alter(time, "drop", "country", before="string")
            self.plant("a column in use is dropped", "breaking-schema", own, version)
        elif accident == "retype":
            version = own.alter(time, "type", "amount", before="decimal(9,2)", after="double")
            self.plant("a column in use is retyped", "breaking-schema", own, version)

    def refreshed(self, name, accident):
        """Overwritten every night, so every commit deletes all of its rows."""
        own, due = Table(self, name, size := self.random.randint(5_000, 900_000)), self.when()
        times = self.schedule(DAY, first=2 * HOUR)
        incident = None
        for time, _ in self.with_stall(own, times, due if accident == "stall" else None, 1):
            size *= self.noise(0.02)
            is_hit = time > due and accident in ("half a refresh", "empty refresh")
            share = (accident == "half a refresh") * self.random.uniform(0.3, 0.6) if is_hit else 1
            version = own.write(time, f"refresh_{name}", "WRITE", size * share, deleted=own.rows)
            if incident:
                incident.aftermath.add(version)
                incident = None
            if is_hit:
                incident, accident = self.plant(accident, "shrink", own, version), None

    def loaded_on_weekdays(self, name, accident):
        """Monday's load has the weekend's rows too, and the month's last is twice the size."""
        own, due = Table(self, name, 3_000_000), self.when()
        self.append_only.append(name)
        times = self.schedule(DAY, first=15 * HOUR, keep=lambda time: not is_weekend(time))
        for time, runs in self.with_stall(own, times, due if accident == "stall" else None, 1):
            size = 50_000 * runs * self.noise() * (1.8 if at(time).weekday() == 0 else 1)
            size *= 2 if time > (DAYS - 1) * DAY else 1
            factor = {"trickle": 0.02, "duplicates": 25}.get(accident) if time > due else None
            version = own.write(time, f"load_{name}", "WRITE", size * (factor or 1))
            if factor:
                self.plant(f"a load of {factor} times the size", "unusual-size", own, version)
                accident = None

    def emptied_and_loaded(self, name, _):
        own = Table(self, name, size := self.random.randint(5_000, 90_000))
        for time in self.schedule(DAY, first=3 * HOUR):
            own.write(time, f"reload_{name}", "DELETE", deleted=own.rows)
            own.write(time + 120, f"reload_{name}", "WRITE", size * self.noise(0.03))

    def staged(self, name, _):
        own = Table(self, name, 0)
        for time in self.schedule(4 * HOUR):
            own.write(time, f"stage_{name}", "WRITE", 9000 * traffic(time) * self.noise(0.4))
            own.write(time + 400, f"drain_{name}", "DELETE", deleted=own.rows)

    def weekly(self, name, _):
        own = Table(self, name, 80_000)
        for time in self.schedule(7 * DAY, first=self.random.randrange(7) * DAY, jitter=0.005):
            own.write(time, f"weekly_{name}", "WRITE", 2000 * self.noise())

    def by_hand(self, name, _):
        """An analyst keeps it, at no set times, from a tool that sends no event."""
        own, time = Table(self, name, 3000), 0
        while (time := time + self.random.expovariate(1 / (5 * HOUR))) < DAYS * DAY:
            if not is_weekend(time) and 9 <= time % DAY // HOUR < 18:
                operation, count = self.random.choice(
                    [("WRITE", "inserted"), ("UPDATE", "updated")]
                )
                counts = {count: 1 + 8 * self.noise(1)}
                own.write(time, None, operation, engine="Trino 480", user="kim", **counts)

    def small_and_volatile(self, name, _):
        """The open tickets, of which there are about a dozen."""
        own = Table(self, name, 12)
        for time in self.schedule(2 * HOUR):
            own.write(time, f"tickets_{name}", "WRITE", 12 * self.noise(0.25), deleted=own.rows)

    def synced_unreported(self, name, _):
        """A vendor's connector writes it, and commits only when it has found something."""
        own = Table(self, name, 400_000)
        for time in self.schedule(HOUR, keep=lambda t: self.random.random() < 0.5 + traffic(t)):
            size = 700 * traffic(time) * self.noise(0.4)
            own.write(time, None, "MERGE", size, size / 3, engine="vendor", user="sync")
