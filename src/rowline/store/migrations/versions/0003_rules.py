"""What rules ask of a commit, which a rebuild fills in, and what they have checked and fired."""

from alembic import op

revision = "0003"
down_revision = "0002"

# None of these is derived from the events, so a rebuild leaves them.
_TABLES = {
    # A rule that is switched on. It has checked `unchecked` up to `checked_serial`.
    "rules": """name TEXT PRIMARY KEY, since BIGINT NOT NULL, checked_serial BIGINT NOT NULL,
        checked_at BIGINT NOT NULL, fired BIGINT NOT NULL, undecided BIGINT NOT NULL""",
    # A table's commits before `since` were old history when the store first heard of it.
    "rule_tables": "table_id TEXT PRIMARY KEY, since BIGINT NOT NULL",
    # The commits of which the store learnt something, in the batch that ends with this event.
    "unchecked": "serial BIGINT, commit_id TEXT, PRIMARY KEY (serial, commit_id)",
    "alerts": """id TEXT PRIMARY KEY, rule TEXT NOT NULL, fired_at BIGINT NOT NULL,
        table_id TEXT NOT NULL, time BIGINT NOT NULL, record TEXT NOT NULL, message_id TEXT""",
    # A message keeps its event until the queue has it.
    "messages": """id TEXT PRIMARY KEY, rule TEXT NOT NULL, made_at BIGINT NOT NULL,
        folded BOOLEAN NOT NULL, event TEXT""",
}
_COLUMNS = ("rows_before BIGINT", "row_tracking TEXT", "renumbered BOOLEAN", "changed_columns TEXT")
_INDEXES = {
    "history_6": "store_history (table_id, time) WHERE run_id IS NOT NULL",
    "history_7": "store_history (table_id, time) WHERE changed_columns IS NOT NULL",
    "alerts_1": "store_alerts (rule, time) WHERE message_id IS NULL",
    "messages_1": "store_messages (rule, made_at)",
    "messages_2": "store_messages (made_at) WHERE event IS NOT NULL",
}


def upgrade() -> None:
    sqlite = op.get_bind().dialect.name == "sqlite"
    text = "TEXT" if sqlite else 'TEXT COLLATE "C"'
    for name, columns in _TABLES.items():
        compact = " WITHOUT ROWID" * (sqlite and name in ("rule_tables", "unchecked"))
        op.execute(f"CREATE TABLE store_{name} ({columns.replace('TEXT', text)}){compact}")
    for column in _COLUMNS:
        op.execute(f"ALTER TABLE store_history ADD COLUMN {column.replace('TEXT', text)}")
    for name, index in _INDEXES.items():
        op.execute(f"CREATE INDEX store_{name} ON {index}")
    if sqlite:
        op.execute("DROP VIEW commits")
    # Replacing a view in place keeps the grants on it, and users' own views of it.
    create = "CREATE VIEW" if sqlite else "CREATE OR REPLACE VIEW"
    keys = ", h.id AS store_id"
    op.get_bind().exec_driver_sql(f"{create} commits AS {_commits(sqlite, '')}")
    op.get_bind().exec_driver_sql(f"CREATE VIEW store_commits_by_id AS {_commits(sqlite, keys)}")


def _commits(sqlite: bool, more: str) -> str:
    time = "to_timestamp(h.time / 1000.0)"
    if sqlite:
        time = "strftime('%Y-%m-%dT%H:%M:%fZ', h.time / 1000.0, 'unixepoch')"
    return f"""
        SELECT t.id AS table_id, t.namespace, t.name AS table_full_name, t.path, h.version,
            h.parent_version, {time} AS committed_at, h.format, h.operation, h.kind,
            h.basis, h.inserted, h.updated, h.deleted, h.copied, h.net_rows, h.reason,
            h.user_name, h.engine, h.run_id, h.evidence, h.candidates,
            coalesce(job.namespace, h.stamp_namespace) AS job_namespace,
            coalesce(job.name, h.stamp_job) AS job_name,
            h.rows_before, h.row_tracking, h.renumbered,
            h.changed_columns{"" if sqlite else "::jsonb"} AS changed_columns{more}
        FROM store_history h
        JOIN store_tables t ON t.id = h.table_id
        LEFT JOIN store_runs run ON run.id = h.run_id
        LEFT JOIN store_jobs job ON job.id = run.job_id"""
