"""Spark's own account of a table's rows at each version. Nothing here knows rowline.

An oracle is plain JSON: {"format", "path", "config", "steps"}. Delta has a step for each version,
Iceberg one for each change of main's current snapshot. A step holds:

    version    the Delta version or Iceberg snapshot id, as a string
    parent     the version before, or the snapshot's parent; null for the first
    rollback   true where Iceberg's main returns to a snapshot that it has been on before
    operation  the writer's word for the commit
    kind       our word for the statement; null for a table that was only observed
    action     the statement's SQL, with {t} for the table; null likewise
    earlier    the statements since the last step that made no step of their own
    columns    the column names
    rows       [row id, row version, {column: value}] in the order of the column `id`

Iceberg steps also hold `sequence_number`. Row ids and versions are null where Spark gives none.
Values are as Spark's `to_json` writes them, and geometries are WKB in hex.
"""

import json
import uuid
from pathlib import Path

from support.spark_session import configured


class DeltaTable:
    format = "delta"

    def __init__(self, spark, path):
        self.spark, self.path = spark, path
        self.name = f"delta.`{path}`"

    def history(self):
        return [
            self._commit(file) for file in sorted(self.path.glob(f"_delta_log/{'?' * 20}.json"))
        ]

    def read(self, version=None):
        frame = self.spark.sql(f"SELECT * FROM {self.name}{_as_of(version)}")
        if "row_id" not in frame.select("_metadata.*").columns:
            return _rows(frame, "NULL", "NULL")
        return _rows(frame, "_metadata.row_id", "_metadata.row_commit_version")

    @staticmethod
    def _commit(file):
        actions = map(json.loads, file.read_text().splitlines())
        info = next((action["commitInfo"] for action in actions if "commitInfo" in action), {})
        version = int(file.stem)
        return {
            "version": str(version),
            "parent": str(version - 1) if version else None,
            "rollback": False,
            "operation": info.get("operation"),
        }


class IcebergTable:
    """A table in a Hadoop catalog of its own."""

    format = "iceberg"

    def __init__(self, spark, path):
        self.spark, self.path = spark, path
        self.catalog = f"c{uuid.uuid4().hex}"
        self.name = f"{self.catalog}.`{path.name}`"
        options = {"type": "hadoop", "warehouse": str(path.parent)}
        if path.exists():
            options |= self._mount(self.metadata()["location"])
        spark.conf.set(f"spark.sql.catalog.{self.catalog}", "org.apache.iceberg.spark.SparkCatalog")
        for key, value in options.items():
            spark.conf.set(f"spark.sql.catalog.{self.catalog}.{key}", value)

    def _mount(self, recorded):
        """Show a moved table at its recorded location, to this catalog alone."""
        if recorded == str(self.path):
            return {}
        return {
            "warehouse": str(Path(recorded).parent),
            "hadoop.fs.defaultFS": f"viewfs://{self.catalog}/",
            f"hadoop.fs.viewfs.mounttable.{self.catalog}.link.{recorded}": self.path.as_uri(),
        }

    def metadata(self):
        number = (self.path / "metadata" / "version-hint.text").read_text().strip()
        return json.loads((self.path / "metadata" / f"v{number}.metadata.json").read_text())

    def snapshots(self):
        return {
            str(snapshot["snapshot-id"]): {
                "version": str(snapshot["snapshot-id"]),
                "parent": str(snapshot.get("parent-snapshot-id", "")) or None,
                "sequence_number": snapshot.get("sequence-number", 0),
                "operation": snapshot["summary"]["operation"],
            }
            for snapshot in self.metadata()["snapshots"]
        }

    def history(self):
        snapshots = self.snapshots()
        log = [str(entry["snapshot-id"]) for entry in self.metadata()["snapshot-log"]]
        return [snapshots[id_] | {"rollback": id_ in log[:n]} for n, id_ in enumerate(log)]

    def read(self, version=None):
        frame = self.spark.sql(f"SELECT * FROM {self.name}{_as_of(version)}")
        if self.metadata()["format-version"] < 3:
            return _rows(frame, "NULL", "NULL")
        return _rows(frame, "_row_id", "_last_updated_sequence_number")


TABLES = {"delta": DeltaTable, "iceberg": IcebergTable}


class Recorder:
    """Runs statements on a new table, and asks Spark for the rows after each commit."""

    def __init__(self, spark, format, path, **config):
        self.spark = spark
        self.table = TABLES[format](spark, path)
        self.config = config
        self.steps = []
        self._earlier = []

    def run(self, kind, sql, settings=None):
        """Run one statement, in which {t} is the table and {system} Iceberg's procedures."""
        self.execute(sql, settings)
        commits = self.table.history()[len(self.steps) :]
        for commit in commits:
            # The latest version is cached, and so much cheaper to read than by time travel.
            rows = self.table.read(None if commit is commits[-1] else commit["version"])
            self.steps.append(
                commit | {"kind": kind, "action": sql, "earlier": self._earlier} | rows
            )
            self._earlier = []
        if not commits:
            self._earlier.append({"kind": kind, "action": sql})

    def execute(self, sql, settings=None):
        """Run one statement and record nothing."""
        sql = sql.replace("{t}", self.table.name)
        if self.table.format == "iceberg":
            sql = sql.replace("{system}", f"{self.table.catalog}.system")
        with configured(self.spark, settings or {}):
            self.spark.sql(sql)

    def oracle(self):
        config = self.config | {"trailing": self._earlier}
        return _oracle(self.table, config, self.steps)


def observe(spark, format, path):
    """The oracle of an existing table, by time travel. The table is only read."""
    table = TABLES[format](spark, Path(path).resolve())
    unknown = {"kind": None, "action": None, "earlier": []}
    steps = [commit | unknown | table.read(commit["version"]) for commit in table.history()]
    return _oracle(table, {}, steps)


def _oracle(table, config, steps):
    return {"format": table.format, "path": str(table.path), "config": config, "steps": steps}


def _as_of(version):
    return "" if version is None else f" VERSION AS OF {version}"


def _rows(frame, row_id, row_version):
    columns = [
        f"hex(st_asbinary(`{name}`)) AS `{name}`" if type_.startswith("geometry") else f"`{name}`"
        for name, type_ in frame.dtypes
    ]
    values = f"to_json(struct({', '.join(columns)}), map('ignoreNullFields', 'false'))"
    found = frame.selectExpr(row_id, row_version, values).collect()
    rows = sorted(([*row[:2], json.loads(row[2])] for row in found), key=lambda row: row[2]["id"])
    if len({row[2]["id"] for row in rows}) != len(rows):
        raise ValueError(f"the column `id` is not unique: {rows}")
    return {"columns": frame.columns, "rows": rows}
