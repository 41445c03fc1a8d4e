import json
import uuid
from datetime import UTC, datetime

import duckdb
from deltalake import CommitProperties, DeltaTable, write_deltalake

import rowline
from rowline.facets.events import job_facets, run_event


class Shop:
    """Delta tables that DuckDB's queries fill, with the events that such a job would send."""

    def __init__(self, folder):
        self.folder, self.store = folder, f"sqlite:{folder / 'store.db'}"
        self.database = duckdb.connect()

    def write(self, name, query, reads=(), *, mode="overwrite", sql=True, **options):
        """`sql` is what the events report, if not the query. Returns the run's id."""

        def write(properties):
            rows = self.rows(query)
            write_deltalake(self.folder / name, rows, mode=mode, commit_properties=properties)

        return self.run(name, write, reads, query if sql is True else sql, **options)

    def load(self, name, columns, values, **options):
        return self.write(name, f"FROM (VALUES {values}) t({columns})", sql=None, **options)

    def merge(self, name, key, query, reads, updates=None):
        """An upsert by deltalake, which is reported as Spark's statement."""
        sets = ", ".join(f"{column} = {value}" for column, value in (updates or {}).items())
        on = f"t.{key} = s.{key}"
        sql = f"""MERGE INTO {name} t USING ({query}) s ON {on}
            WHEN MATCHED THEN UPDATE SET {sets or "*"} WHEN NOT MATCHED THEN INSERT *"""

        def write(properties):
            merge = self.table(name).merge(
                self.rows(query), on, "s", "t", commit_properties=properties
            )
            merge.when_matched_update(updates) if updates else merge.when_matched_update_all()
            merge.when_not_matched_insert_all().execute()

        return self.run(name, write, [*reads, name], sql, dialect="spark")

    def run(self, name, write, reads, sql, *, dialect="duckdb", facets=None, racing=None):
        """`racing` has what others do before and after the read. No version is reported then."""
        run_id, began = str(uuid.uuid4()), datetime.now(UTC)
        inputs, (before, after) = [], racing or (list, list)
        before()
        for each in reads:
            table = self.table(each)
            self.database.register(each, table.to_pyarrow_table())
            version = {} if racing else {"version": {"datasetVersion": str(table.version())}}
            inputs.append(self.dataset(each, **version))
        after()
        stamp = {"openlineage.run-id": run_id, "openlineage.job-name": f"build_{name}"}
        write(CommitProperties(stamp))
        job = {"namespace": "shop", "name": f"build_{name}"}
        job["facets"] = job_facets(sql={"query": sql, "dialect": dialect} if sql else None)
        used = {"runId": run_id}, job, inputs, [self.dataset(name, **facets or {})]
        times = {"START": began, "COMPLETE": datetime.now(UTC)}
        rowline.send([run_event(x, t.isoformat(), *used) for x, t in times.items()], self.store)
        self.emit(name)
        return run_id

    def rows(self, query):
        return self.database.sql(query).to_arrow_table()

    def dataset(self, name, **facets):
        return {"namespace": "file", "name": str(self.folder / name), "facets": facets}

    def table(self, name):
        return DeltaTable(self.folder / name)

    def emit(self, name):
        rowline.emit(self.folder / name, self.store)

    def why(self, name, where, **options):
        records = rowline.why(self.folder / name, where, store=self.store, **options).read_all()
        return [
            each
            | {key: json.loads(each[key]) for key in ("values", "before", "after") if each.get(key)}
            | {"table": each["table"].rpartition("/")[2]}
            for each in records.to_pylist()
        ]
