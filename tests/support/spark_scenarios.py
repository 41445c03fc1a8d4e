"""Short histories, each of which shows one feature of a format. Extra facts go in `config`."""

from support.spark_oracle import Recorder
from support.spark_session import configured

COLUMNS = "(id BIGINT, amount INT)"
TRACKING = {"delta.enableRowTracking": "true"}
VECTORS = {"delta.enableDeletionVectors": "true"}
V3 = {"format-version": "3"}
MERGE_ON_READ = {f"write.{name}.mode": "merge-on-read" for name in ("update", "delete", "merge")}

SCENARIOS = {}


def scenario(play):
    """Register a scenario. The first word of its name is the format."""

    def write(spark, path):
        table = Table(spark, play.__name__.split("_")[0], path / "table")
        play(table)
        return table.oracle()

    SCENARIOS[play.__name__] = write
    return play


class Table(Recorder):
    """A recorder with the statements that most scenarios need."""

    def create(self, properties, columns=COLUMNS, layout=""):
        using = f"USING {self.table.format} {layout} TBLPROPERTIES {_pairs(properties)}"
        self.run("create", f"CREATE TABLE {{t}} {columns} {using}")

    def set(self, properties):
        self.run("set_properties", f"ALTER TABLE {{t}} SET TBLPROPERTIES {_pairs(properties)}")

    def alter(self, change):
        self.run("alter", f"ALTER TABLE {{t}} {change}")

    def insert(self, first, last, more="", into="{t}", settings=None):
        self.run("insert", f"INSERT INTO {into} {_select(first, last, more)}", settings)

    def update(self, where, change="amount = amount + 1", table="{t}", settings=None):
        self.run("update", f"UPDATE {table} SET {change} WHERE {where}", settings)

    def delete(self, where):
        self.run("delete", f"DELETE FROM {{t}} WHERE {where}")

    def replace(self, properties):
        using = f"USING {self.table.format} TBLPROPERTIES {_pairs(properties)}"
        self.run("replace_table", f"REPLACE TABLE {{t}} {using} AS {_select(3, 8)}")

    def call(self, procedure, arguments):
        self.run(procedure, f"CALL {{system}}.{procedure}(table => '{{t}}', {arguments})")

    def compact(self):
        self.call("rewrite_data_files", "options => map('rewrite-all', 'true')")

    def note_other_snapshots(self):
        """Record the refs, and a step for each snapshot that main has never pointed at."""
        on_main = {step["version"] for step in self.steps}
        refs = self.table.metadata()["refs"]
        self.config["refs"] = {name: str(ref["snapshot-id"]) for name, ref in refs.items()}
        self.config["other_snapshots"] = {
            version: snapshot | self.table.read(version)
            for version, snapshot in self.table.snapshots().items()
            if version not in on_main
        }

    def files(self):
        path = self.table.path
        return {str(file.relative_to(path)) for file in path.rglob("[!.]*") if file.is_file()}


def _pairs(properties):
    return f"({', '.join(f'{key!r} = {value!r}' for key, value in properties.items())})"


def _select(first, last, more=""):
    return f"SELECT id, int(id * 10) AS amount{more} FROM range({first}, {last + 1})"


@scenario
def delta_tracking_dropped(t):
    t.create(TRACKING)
    t.insert(1, 5)
    t.update("id = 2")
    t.insert(6, 8)
    t.run("drop_feature", "ALTER TABLE {t} DROP FEATURE rowTracking")
    t.update("id = 7")
    t.set(TRACKING)
    t.update("id = 3")


@scenario
def delta_shallow_clone(t):
    source = Table(t.spark, "delta", t.table.path.with_name("source"))
    source.create(TRACKING)
    source.insert(1, 5)
    source.update("id = 2")
    t.config["source"] = source.oracle()
    t.run("clone", f"CREATE TABLE {{t}} SHALLOW CLONE {source.table.name}")
    t.update("id = 4")


@scenario
def delta_replace_table(t):
    t.create(TRACKING)
    t.insert(1, 5)
    t.replace(TRACKING)
    t.update("id = 4")


@scenario
def delta_change_feed(t):
    t.create({"delta.enableChangeDataFeed": "true"})
    t.insert(1, 6)
    t.update("id IN (2, 3)")
    t.run(
        "merge",
        f"MERGE INTO {{t}} AS t USING ({_select(4, 8)}) AS s ON t.id = s.id"
        " WHEN MATCHED AND s.id = 4 THEN DELETE WHEN MATCHED THEN UPDATE SET amount = 0"
        " WHEN NOT MATCHED THEN INSERT *",
    )
    t.delete("id = 1")


@scenario
def delta_vacuum(t):
    t.create(TRACKING)
    t.insert(1, 5)
    t.update("id = 2")
    before = t.files()
    unchecked = {"spark.databricks.delta.retentionDurationCheck.enabled": "false"}
    t.run("vacuum", "VACUUM {t} RETAIN 0 HOURS", unchecked)
    t.config["removed_files"] = sorted(before - t.files())
    t.update("id = 3")


@scenario
def delta_v2_checkpoints(t):
    t.create(TRACKING | VECTORS | {"delta.checkpointPolicy": "v2", "delta.checkpointInterval": "3"})
    t.insert(1, 6)
    t.update("id IN (2, 3)")
    t.delete("id = 4")
    t.set({"delta.enableInCommitTimestamps": "true"})
    t.config["in_commit_timestamps_from"] = t.steps[-1]["version"]
    t.update("id IN (1, 2)")
    parquet = {"spark.databricks.delta.checkpointV2.topLevelFileFormat": "parquet"}
    t.insert(7, 9, settings=parquet)
    t.delete("id IN (5, 8)")
    t.config["checkpoints"] = sorted(file for file in t.files() if ".checkpoint." in file)


@scenario
def delta_schema_changes(t):
    t.create(
        TRACKING | {"delta.columnMapping.mode": "id", "delta.enableTypeWidening": "true"},
        "(id BIGINT, amount INT, place STRUCT<city: STRING, zip: INT>, part STRING)",
        "PARTITIONED BY (part)",
    )
    t.insert(1, 6, f", named_struct('city', 'Oslo', 'zip', int(id)), {_ODD_PARTITIONS}")
    _change_schema(t)


@scenario
def delta_special_paths(t):
    """With no column mapping, partition values become folder names."""
    t.create(TRACKING | VECTORS, "(id BIGINT, amount INT, part STRING)", "PARTITIONED BY (part)")
    t.insert(1, 9, f", {_ODD_PARTITIONS}")
    t.update("id <= 3")


@scenario
def delta_tracking_supported(t):
    t.create({"delta.feature.rowTracking": "supported"})
    t.insert(1, 5)
    t.update("id = 2")


@scenario
def iceberg_orc(t):
    _update_and_compact(t, "orc")


@scenario
def iceberg_avro(t):
    _update_and_compact(t, "avro")


@scenario
def iceberg_upgrade_with_position_deletes(t):
    t.create({"format-version": "2"} | MERGE_ON_READ)
    t.insert(1, 8)
    t.delete("id = 2")
    t.update("id = 3")
    t.set(V3)
    t.delete("id = 5")
    t.update("id IN (3, 6)")


@scenario
def iceberg_position_deletes_to_vectors(t):
    """The commit that first numbers the rows is one that only rewrites delete files."""
    t.create({"format-version": "2"} | MERGE_ON_READ)
    t.insert(1, 5)
    t.delete("id = 2")
    t.set(V3)
    t.call("rewrite_position_delete_files", "options => map('rewrite-all', 'true')")
    t.update("id = 3")


@scenario
def iceberg_branch_and_tag(t):
    """Main jumps two snapshots ahead to `audit`, and never sees `draft`."""
    t.create(V3)
    t.insert(1, 5)
    for change in ("CREATE TAG first", "CREATE BRANCH audit", "CREATE BRANCH draft"):
        t.alter(change)
    t.insert(6, 7, into="{t}.branch_audit")
    t.update("id = 1", table="{t}.branch_draft")
    t.update("id IN (2, 6)", table="{t}.branch_audit")
    t.call("fast_forward", "branch => 'main', to => 'audit'")
    t.delete("id = 3")
    t.note_other_snapshots()


@scenario
def iceberg_cherry_pick(t):
    t.create(V3 | {"write.wap.enabled": "true"})
    t.insert(1, 3)
    t.insert(4, 5, settings={"spark.wap.id": "staged-load"})
    (staged,) = t.table.snapshots().keys() - {t.steps[-1]["version"]}
    t.config |= {"staged": staged, "wap_id": "staged-load"}
    t.insert(6, 7)
    t.call("cherrypick_snapshot", f"snapshot_id => {staged}")
    t.update("id = 4")
    t.note_other_snapshots()


@scenario
def iceberg_roll_forward(t):
    t.create(V3 | MERGE_ON_READ)
    t.insert(1, 5)
    t.update("id = 2")
    t.delete("id = 3")
    t.call("rollback_to_snapshot", f"snapshot_id => {t.steps[0]['version']}")
    t.call("set_current_snapshot", f"snapshot_id => {t.steps[2]['version']}")
    t.update("id = 4")


@scenario
def iceberg_replace_table(t):
    t.create(V3)
    t.insert(1, 5)
    t.replace(V3)
    t.update("id = 4")


@scenario
def iceberg_expired(t):
    t.create(V3)
    t.insert(1, 5)
    for id_ in (2, 3, 4):
        t.update(f"id = {id_}")
    before = t.files()
    t.execute(
        "CALL {system}.expire_snapshots("
        "table => '{t}', older_than => TIMESTAMP '9999-01-01 00:00:00', retain_last => 2)"
    )
    kept = t.table.snapshots()
    t.config["expired"] = [step["version"] for step in t.steps if step["version"] not in kept]
    t.config["removed_files"] = sorted(before - t.files())


@scenario
def iceberg_schema_changes(t):
    t.create(
        V3 | MERGE_ON_READ,
        "(id BIGINT, amount INT, place STRUCT<city: STRING, zip: INT>, part STRING)",
        "PARTITIONED BY (part)",
    )
    t.insert(1, 6, f", named_struct('city', 'Oslo', 'zip', int(id)), {_ODD_PARTITIONS}")
    _change_schema(t)


@scenario
def iceberg_variant(t):
    t.create(V3 | MERGE_ON_READ, "(id BIGINT, amount INT, payload VARIANT)")
    t.insert(1, 5, ", parse_json(to_json(named_struct('n', id)))")
    t.update("id = 2", "payload = parse_json('[1, true]')")
    t.delete("id = 3")


@scenario
def iceberg_geometry(t):
    with configured(t.spark, {"spark.sql.geospatial.enabled": "true"}):
        point = "X'0101000000000000000000F03F0000000000000040'"
        t.create(V3 | MERGE_ON_READ, "(id BIGINT, amount INT, shape GEOMETRY(4326))")
        t.insert(1, 5, f", st_setsrid(st_geomfromwkb({point}), 4326)")
        t.update("id = 2")


_ODD_PARTITIONS = "element_at(array('a b/c=d%20+é:#?', 'plain', NULL), int(id % 3 + 1))"


def _change_schema(t):
    t.alter("RENAME COLUMN place.city TO town")
    t.alter("ADD COLUMN place.country STRING")
    t.update("id = 3", "place.country = 'NO'")
    t.alter("DROP COLUMN place.zip")
    t.alter("ALTER COLUMN amount TYPE BIGINT")
    t.update("id = 1", "amount = 5000000000")


def _update_and_compact(t, file_format):
    t.create(V3 | {"write.format.default": file_format, "write.delete.mode": "merge-on-read"})
    t.insert(1, 4)
    t.insert(5, 8)
    t.update("id = 2")
    t.delete("id = 6")
    t.compact()
    t.update("id = 7")
