"""Random histories of a table of people, in which one has a marker for an e-mail address."""

import random
import shutil
import uuid
import warnings
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from erasure.oracle import holders

SCHEMA = pa.schema({"id": pa.int64(), "email": pa.string(), "part": pa.string(), "n": pa.int64()})


class History:
    """A subclass has one method for each name in its `STEPS`."""

    def __init__(self, spark, warehouse, seed):
        self.spark, self.random = spark, random.Random(f"{type(self).__name__}{seed}")
        self.name = f"{type(self).__name__.lower()}_{seed}"
        self.lake = Path(warehouse, self.name)
        self.path = self.lake / "people"
        # It is a file's lowest value, its highest, or neither. No bound cuts it short.
        self.marker = f"{self.random.choice('amz')}7q{seed % 1000}@ex.org"
        self.column, self.last_id, self.done = "email", 0, []
        self.marked_ids = set()
        self.partition = self.random.choice([None, None, "part", "email"])
        self.create()
        self.insert(marked=True)

    def step(self):
        self.done.append(name := self.random.choice(self.STEPS.split()))
        getattr(self, name)()

    def chance(self):
        return self.random.random() < 0.5

    def new_rows(self, marked):
        emails = [
            f"{self.random.choice('bkqy')}{self.random.randrange(4)}@ex.org" for _ in range(3)
        ]
        emails += [self.marker] * (self.random.random() < 0.3 if marked is None else marked)
        self.last_id += len(emails)
        numbered = list(enumerate(emails, self.last_id - len(emails)))
        self.marked_ids |= {n for n, email in numbered if email == self.marker}
        return [(n, email, self.random.choice("pq"), 0) for n, email in numbered]

    def arrow_rows(self, marked):
        rows = [dict(zip(SCHEMA.names, each, strict=True)) for each in self.new_rows(marked)]
        return pa.Table.from_pylist(rows, SCHEMA)

    def some_rows(self):
        number = self.random.randrange(self.last_id)
        by_marker = f"{self.column} = '{self.marker}'"
        return self.random.choice([by_marker, by_marker, f"id = {number}", f"id >= {number}"])

    def orphan(self):
        """As a task leaves it that failed, or was run twice."""
        files = [Path(x) for x in sorted(holders(self.marker, self.path)) if x.endswith(".parquet")]
        if files := [x for x in files if "_delta_log" not in x.parts and "deletes" not in x.name]:
            file = self.random.choice(files)
            shutil.copy(file, file.with_name(f"part-{uuid.uuid4()}.parquet"))

    def hand_over(self):
        """Let Spark open the table."""


class SparkHistory(History):
    def sql(self, text):
        return self.spark.sql(text.replace("TABLE_NAME", self.table)).collect()

    def create_with(self, table_format, properties):
        listed = ", ".join(
            f"'{name}' = '{str(value).lower()}'" for name, value in properties.items()
        )
        partition = f"PARTITIONED BY ({self.partition})" * bool(self.partition)
        columns = "(id BIGINT, email STRING, part STRING, n BIGINT)"
        layout = f"USING {table_format} {partition} TBLPROPERTIES ({listed})"
        self.sql(f"CREATE TABLE TABLE_NAME {columns} {layout}")

    def insert(self, marked=None, suffix=""):
        rows = ", ".join(map(repr, self.new_rows(marked)))
        self.sql(f"INSERT INTO TABLE_NAME{suffix} SELECT /*+ COALESCE(1) */ * FROM VALUES {rows}")

    def delete(self):
        self.sql(f"DELETE FROM TABLE_NAME WHERE {self.some_rows()}")

    def update(self):
        change = self.random.choice(["n = n + 1", f"{self.column} = 'gone@ex.org'"])
        self.sql(f"UPDATE TABLE_NAME SET {change} WHERE {self.some_rows()}")

    def rename(self):
        if self.can_rename and self.column == "email" != self.partition:
            self.sql("ALTER TABLE TABLE_NAME RENAME COLUMN email TO mail")
            self.column = "mail"


class SparkDelta(SparkHistory):
    STEPS = "insert insert delete delete update optimize vacuum restore rename orphan clone"

    def create(self):
        self.table, self.can_rename = (
            f"delta.`{self.path}`",
            self.chance() and self.partition != "email",
        )
        self.has_vacuumed, self.clones = False, []
        properties = {
            "delta.enableDeletionVectors": self.random.random() < 0.7,
            "delta.enableChangeDataFeed": self.chance(),
            "delta.enableRowTracking": self.chance(),
            "delta.checkpointInterval": 3,
            "delta.checkpointPolicy": self.random.choice(["classic", "v2"]),
            "delta.checkpoint.writeStatsAsStruct": self.chance(),
            "delta.columnMapping.mode": "name" if self.can_rename else "none",
        }
        self.create_with("delta", properties)

    def optimize(self):
        self.sql("OPTIMIZE TABLE_NAME")

    def vacuum(self):
        if not self.clones:
            self.spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
            self.sql("VACUUM TABLE_NAME RETAIN 0 HOURS")
            self.spark.conf.unset("spark.databricks.delta.retentionDurationCheck.enabled")
            self.has_vacuumed = True

    def restore(self):
        if not self.has_vacuumed and self.column == "email":
            self.sql("RESTORE TABLE_NAME TO VERSION AS OF 1")

    def clone(self):
        if not self.clones:
            self.clones.append(self.lake / "copy")
            self.sql(f"CREATE TABLE delta.`{self.clones[0]}` SHALLOW CLONE TABLE_NAME")


class SparkIceberg(SparkHistory):
    STEPS = "insert delete delete update rewrite expire rename orphan branch tag stage"

    def create(self):
        self.table, self.can_rename = f"ice.{self.name}.people", True
        mode = self.random.choice(["merge-on-read", "merge-on-read", "copy-on-write"])
        properties = {
            "format-version": self.random.choice([2, 3]),
            **{f"write.{verb}.mode": mode for verb in ("delete", "update")},
            "write.summary.partition-limit": self.random.choice([0, 100]),
            "write.metadata.compression-codec": self.random.choice(["none", "gzip"]),
            "write.wap.enabled": True,
        }
        self.create_with("iceberg", properties)

    def call(self, procedure, arguments):
        self.sql(f"CALL ice.system.{procedure}(table => 'TABLE_NAME', {arguments})")

    def rewrite(self):
        self.call("rewrite_data_files", "options => map('rewrite-all', 'true')")

    def expire(self):
        self.call("expire_snapshots", "older_than => current_timestamp()")

    def branch(self):
        self.sql(f"ALTER TABLE TABLE_NAME CREATE BRANCH b{len(self.done)}")
        self.insert(self.chance(), f".branch_b{len(self.done)}")

    def tag(self):
        self.sql(f"ALTER TABLE TABLE_NAME CREATE TAG t{len(self.done)}")

    def stage(self):
        self.spark.conf.set("spark.wap.id", f"w{len(self.done)}")
        self.insert(True)
        self.spark.conf.unset("spark.wap.id")


class Deltalake(History):
    STEPS = "insert insert delete delete update optimize vacuum checkpoint orphan"

    def create(self):
        self.table = f"delta.`{self.path}`"
        feed = {"delta.enableChangeDataFeed": str(self.chance()).lower()}
        DeltaTable.create(self.path, SCHEMA, partition_by=self.partition, configuration=feed)

    def insert(self, marked=None):
        write_deltalake(self.path, self.arrow_rows(marked), mode="append")

    def delete(self):
        DeltaTable(self.path).delete(self.some_rows())

    def update(self):
        change = self.random.choice([{"n": "n + 1"}, {"email": "'gone@ex.org'"}])
        DeltaTable(self.path).update(change, predicate=self.some_rows())

    def optimize(self):
        DeltaTable(self.path).optimize.compact()

    def vacuum(self):
        DeltaTable(self.path).vacuum(0, dry_run=False, enforce_retention_duration=False)

    def checkpoint(self):
        DeltaTable(self.path).create_checkpoint()


class Pyiceberg(History):
    STEPS = "insert insert delete delete expire branch tag orphan"

    def create(self):
        self.table = f"ice.{self.name}.people"
        catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{self.lake}")
        catalog.create_namespace("db")
        self.own = catalog.create_table("db.people", SCHEMA, location=f"file://{self.path}")
        if self.partition:
            with self.own.update_spec() as spec:
                spec.add_identity(self.partition)

    def insert(self, marked=None, branch="main"):
        self.own.append(self.arrow_rows(marked), branch=branch)

    def delete(self):
        with warnings.catch_warnings(action="ignore"):  # it warns if no row matches
            self.own.delete(self.some_rows())

    def expire(self):
        heads = {each.snapshot_id for each in self.own.refs().values()}
        old = [x.snapshot_id for x in self.own.snapshots() if x.snapshot_id not in heads]
        self.own.maintenance.expire_snapshots().by_ids(old).commit()

    def branch(self):
        head, name = self.own.current_snapshot().snapshot_id, f"b{len(self.done)}"
        self.own.manage_snapshots().create_branch(head, name).commit()
        self.insert(self.chance(), name)

    def tag(self):
        head = self.own.current_snapshot().snapshot_id
        self.own.manage_snapshots().create_tag(head, f"t{len(self.done)}").commit()

    def hand_over(self):
        """Spark's Hadoop catalog finds a table by this name of its metadata file."""
        newest = Path(self.own.metadata_location.removeprefix("file://"))
        shutil.copy(newest, newest.with_name("v1.metadata.json"))
        newest.with_name("version-hint.text").write_text("1")


WRITERS = (SparkDelta, SparkIceberg, Deltalake, Pyiceberg)
