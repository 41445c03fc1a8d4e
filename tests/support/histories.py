"""Seeded random histories of one table, run by Spark and recorded as an oracle."""

import itertools
import math
import random
from typing import ClassVar

from support.spark_oracle import Recorder
from support.spark_session import configured

PARTS = ("a", "b", "c")
COMMITS_PER_HISTORY = 40

# On Iceberg, deletion vectors mean merge-on-read.
CONFIGURATIONS = list(itertools.product((False, True), (True, False), ("iceberg", "delta")))


def plan(seed, commits):
    """{name: config} of histories that cover all 8 configurations and make `commits` or more."""
    rounds = max(1, round(commits / COMMITS_PER_HISTORY / len(CONFIGURATIONS)))
    configs = {}
    for number, (partitioned, vectors, format) in enumerate(CONFIGURATIONS * rounds):
        # Flips with each round, so that every configuration gets both kinds of start.
        flip = (seed + number // len(CONFIGURATIONS)) % 2
        name = f"{number:03}_{format}_{'dv' if vectors else 'cow'}"
        configs[name + ("_partitioned" if partitioned else "")] = {
            "format": format,
            "seed": f"{seed}-{number}",
            "commits": math.ceil(commits / rounds / len(CONFIGURATIONS)),
            "deletion_vectors": vectors,
            "partitioned": partitioned,
            "lineage_from_start": bool(partitioned ^ vectors ^ flip),
        }
    return configs


def write_history(spark, path, config):
    """Write one history of `plan` and return its oracle."""
    history = {"delta": DeltaHistory, "iceberg": IcebergHistory}[config["format"]]
    recorder = Recorder(spark, path=path, **config)
    with configured(spark, history.SEVERAL_FILES):
        history(recorder).play(config["commits"])
    return recorder.oracle()


class History:
    """The statements of both formats. Columns: id, part, an amount (which gets renamed), note."""

    def __init__(self, recorder):
        self.recorder, self.run, self.steps = recorder, recorder.run, recorder.steps
        self.random = random.Random(recorder.config["seed"])
        self.vectors = recorder.config["deletion_vectors"]
        self.partitioned = recorder.config["partitioned"]
        self.lineage_from_start = recorder.config["lineage_from_start"]
        self.amount = "amount"
        self._ids = itertools.count(1)
        self._renames = itertools.count(1)

    def play(self, commits):
        """Deal every kind of statement once, in random order, then draw more at random."""
        self.create()
        self.insert()
        deck = self.deck()
        self.random.shuffle(deck)
        if not self.lineage_from_start:
            start = self.random.randint(2, max(3, commits // 8))
            deck.insert(start, self.enable_lineage)
            deck.insert(self.random.randint(start + 3, len(deck)), self.restore_before_lineage)
        common = [self.insert, self.update, self.delete, self.merge]
        while deck or len(self.steps) < commits:
            self.refill()
            (deck.pop(0) if deck else self.random.choice(self.deck() + common * 2))()

    def deck(self):
        deck = [self.insert, self.update, self.update_nothing, self.delete, self.merge]
        deck += [self.overwrite, self.compact, self.restore, self.rename]
        if self.partitioned:
            deck += [self.update_partition, self.delete_partition, self.overwrite_dynamic]
        return deck

    @property
    def rows(self):
        return [tuple(row[2].values()) for row in self.steps[-1]["rows"]] if self.steps else []

    def create_table(self, properties):
        self.run(
            "create",
            "CREATE TABLE {t} (id BIGINT, part STRING, amount INT, note STRING)"
            f" USING {self.recorder.table.format}"
            f"{' PARTITIONED BY (part)' if self.partitioned else ''}"
            f" TBLPROPERTIES ({', '.join(f'{k!r} = {v!r}' for k, v in properties.items())})",
        )

    def insert(self):
        self.run("insert", f"INSERT INTO {{t}} {_values(self.new_rows(8, 14))}")

    def refill(self):
        if len(self.rows) < 8:
            self.insert()

    def update(self):
        # The last two can leave a matched row's values as they were.
        change = self.random.choice(
            [f"{self.amount} = {self.amount} + 100"] * 2 + ["note = 'seen'", "note = NULL"]
        )
        self.run("update", f"UPDATE {{t}} SET {change} WHERE {self.some_rows()}")

    def update_partition(self):
        row = self.random.choice(self.rows)
        part = self.random.choice([part for part in PARTS if part != row[1]])
        where = f"id = {row[0]} OR {self.some_rows()}"
        self.run("update_partition", f"UPDATE {{t}} SET part = '{part}' WHERE {where}")

    def update_nothing(self):
        # File statistics can rule out the first predicate, but not the second.
        where = self.random.choice(["id < 0", "id % 2 = 2"])
        self.run("update_nothing", f"UPDATE {{t}} SET note = 'never' WHERE {where}")

    def delete(self):
        self.run("delete", f"DELETE FROM {{t}} WHERE {self.some_rows()}")

    def delete_partition(self):
        part = self.random.choice(self.rows)[1]
        self.run("delete_partition", f"DELETE FROM {{t}} WHERE part = '{part}'")

    def merge(self):
        gone, *matched = (
            row[0] for row in self.random.sample(self.rows, self.random.randint(2, 5))
        )
        source = [self.row(id_) for id_ in (gone, *matched)] + self.new_rows(1, 4)
        move = self.random.choice(["", ", part = s.part"])
        self.run(
            "merge",
            f"MERGE INTO {{t}} AS t USING ({_values(source)} AS v (id, part, amount, note)) AS s"
            f" ON t.id = s.id WHEN MATCHED AND s.id = {gone} THEN DELETE"
            f" WHEN MATCHED THEN UPDATE SET {self.amount} = s.amount{move}"
            f" WHEN NOT MATCHED THEN INSERT (id, part, {self.amount}, note)"
            " VALUES (s.id, s.part, s.amount, s.note)",
        )

    def overwrite(self):
        rows = self.reloaded(self.rows) + self.new_rows(4, 8)
        self.run("overwrite", f"INSERT OVERWRITE {{t}} {_values(rows)}")

    def overwrite_dynamic(self):
        rows = self.reloaded_parts(self.random.sample(PARTS, self.random.randint(1, 2)))
        mode = {"spark.sql.sources.partitionOverwriteMode": "dynamic"}
        self.run("overwrite_dynamic", f"INSERT OVERWRITE {{t}} {_values(rows)}", mode)

    def rename(self):
        old, self.amount = self.amount, f"amount_{next(self._renames)}"
        self.run("rename", f"ALTER TABLE {{t}} RENAME COLUMN {old} TO {self.amount}")

    def restore(self):
        """Go back a little, but not across the start of lineage."""
        while not (versions := self.earlier_versions(with_ids=_has_ids(self.steps[-1]))):
            self.insert()
        self.restore_to("restore", self.random.choice(versions[-6:]))

    def restore_before_lineage(self):
        if not _has_ids(self.steps[-1]):
            self.insert()
        version = self.random.choice(self.earlier_versions(with_ids=False))
        self.restore_to("restore_before_lineage", version)

    def earlier_versions(self, with_ids):
        steps = [step for step in self.steps if step["rows"] and _has_ids(step) == with_ids]
        return [step["version"] for step in steps if step["version"] != self.steps[-1]["version"]]

    def enable_lineage(self):
        self.run("enable_lineage", self.ENABLE_LINEAGE)

    def row(self, id_, parts=PARTS):
        note = self.random.choice([None, "new", "seen", "held"])
        return (id_, self.random.choice(parts), self.random.randrange(100), note)

    def new_rows(self, fewest, most, parts=PARTS):
        return [self.row(next(self._ids), parts) for _ in range(self.random.randint(fewest, most))]

    def reloaded(self, rows):
        """Some of the rows again: most with equal values, which a diff by key must not count."""
        return [
            (id_, part, amount + self.random.choice([0, 0, 1]), note)
            for id_, part, amount, note in rows
            if self.random.random() < 0.6
        ]

    def reloaded_parts(self, parts):
        old = self.reloaded(row for row in self.rows if row[1] in parts)
        return old + [row for part in parts for row in self.new_rows(2, 4, [part])]

    def some_rows(self):
        """A predicate that matches at least one row."""
        ids = sorted(row[0] for row in self.random.sample(self.rows, min(3, len(self.rows))))
        return self.random.choice(
            [
                f"id IN ({', '.join(map(str, ids))})",
                f"id % 5 = {ids[0] % 5}",
                f"id BETWEEN {ids[0]} AND {ids[0] + self.random.randrange(6)}",
            ]
        )


class DeltaHistory(History):
    SEVERAL_FILES: ClassVar = {"spark.sql.files.maxRecordsPerFile": "7"}
    ENABLE_LINEAGE = "ALTER TABLE {t} SET TBLPROPERTIES ('delta.enableRowTracking' = 'true')"

    def deck(self):
        deck = [*super().deck(), self.replace_where]
        deck += [self.replace_where_partition] * self.partitioned
        return deck + [self.purge] * self.vectors

    def create(self):
        properties = {"delta.enableDeletionVectors": str(self.vectors).lower()}
        if self.lineage_from_start:
            properties["delta.enableRowTracking"] = "true"
        if self.random.random() < 0.5:
            properties["delta.columnMapping.mode"] = "name"
        self.create_table(properties)

    def rename(self):
        if self.table_property("delta.columnMapping.mode") != "name":
            sql = "ALTER TABLE {t} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')"
            self.run("enable_column_mapping", sql)
        super().rename()

    def replace_where(self):
        low = self.random.choice(self.rows[len(self.rows) // 2 :])[0]
        rows = self.reloaded(row for row in self.rows if row[0] >= low) + self.new_rows(2, 5)
        self.run("replace_where", f"INSERT INTO {{t}} REPLACE WHERE id >= {low} {_values(rows)}")

    def replace_where_partition(self):
        part = self.random.choice(self.rows)[1]
        rows = _values(self.reloaded_parts([part]))
        self.run(
            "replace_where_partition", f"INSERT INTO {{t}} REPLACE WHERE part = '{part}' {rows}"
        )

    def compact(self):
        self.run("optimize", "OPTIMIZE {t}")
        if self.steps[-1]["kind"] != "optimize":
            self.insert()
            self.run("optimize", "OPTIMIZE {t}")

    def purge(self):
        self.delete()
        self.run("purge", "REORG TABLE {t} APPLY (PURGE)")

    def restore_to(self, kind, version):
        self.run(kind, f"RESTORE TABLE {{t}} TO VERSION AS OF {version}")
        self.amount = self.steps[-1]["columns"][2]

    def restore_before_lineage(self):
        """The old properties return too, so row tracking has to be enabled again."""
        super().restore_before_lineage()
        self.refill()
        self.random.choice([self.update, self.delete, self.insert])()
        self.enable_lineage()

    def table_property(self, key):
        shown = self.recorder.spark.sql(f"SHOW TBLPROPERTIES {self.recorder.table.name}")
        return dict(shown.collect()).get(key)


class IcebergHistory(History):
    SEVERAL_FILES: ClassVar = {"spark.sql.leafNodeDefaultParallelism": "2"}
    ENABLE_LINEAGE = "ALTER TABLE {t} SET TBLPROPERTIES ('format-version' = '3')"

    def deck(self):
        return [*super().deck(), self.rewrite_manifests]

    def create(self):
        mode = "merge-on-read" if self.vectors else "copy-on-write"
        properties = {f"write.{command}.mode": mode for command in ("update", "delete", "merge")}
        properties["format-version"] = "3" if self.lineage_from_start else "2"
        if self.random.random() < 0.5:
            # Otherwise manifests merge only once there are a hundred.
            properties["commit.manifest.min-count-to-merge"] = "3"
        self.create_table(properties)

    def compact(self):
        older = self.random.choice(["true", "true", "false"])
        options = f"map('rewrite-all', 'true', 'use-starting-sequence-number', '{older}')"
        self.call("rewrite_data_files", f", options => {options}")

    def enable_lineage(self):
        """Spark rewrites only V2 delete files, so that happens just before or after the upgrade."""
        if not self.vectors:
            super().enable_lineage()
            return
        self.delete()
        statements = [super().enable_lineage, self.rewrite_position_deletes]
        self.random.shuffle(statements)
        for statement in statements:
            statement()

    def rewrite_position_deletes(self):
        self.call("rewrite_position_delete_files", ", options => map('rewrite-all', 'true')")

    def rewrite_manifests(self):
        self.insert()
        self.call("rewrite_manifests")

    def restore_to(self, kind, version):
        parents = {step["version"]: step["parent"] for step in self.steps}
        ancestor = self.steps[-1]["version"]
        while ancestor not in (version, None):
            ancestor = parents[ancestor]
        procedure = "rollback_to_snapshot" if ancestor else "set_current_snapshot"
        self.call(procedure, f", snapshot_id => {version}", kind)

    def call(self, procedure, arguments="", kind=None):
        self.run(kind or procedure, f"CALL {{system}}.{procedure}(table => '{{t}}'{arguments})")


def _has_ids(step):
    return any(row[0] is not None for row in step["rows"])


def _values(rows):
    def literal(value):
        return "NULL" if value is None else repr(value)

    return "VALUES " + ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
