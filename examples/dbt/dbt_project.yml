name: shop
profile: shop

flags:
  send_anonymous_usage_stats: false

models:
  # Each commit names the dbt invocation that made it: one line for Delta, and one for Iceberg.
  +pre-hook: &stamp
    - set spark.databricks.delta.commitInfo.userMetadata={"openlineage.run-id":"{{ invocation_id }}"}
    - set `spark.sql.iceberg.snapshot-property.openlineage.run-id`={{ invocation_id }}

seeds:
  +pre-hook: *stamp
  +file_format: delta
  +meta:
    rowline_table: "{{ env_var('LAKE') }}/warehouse/{schema}.db/{identifier}"
