{# Spark's own account of the rows, for the tests to compare with. #}
{{ config(materialized='table', file_format='json', location_root=env_var('LAKE') ~ '/json') }}
select 'customers' as model, customer_id as key, _metadata.row_id as row_id,
    cast(_metadata.row_commit_version as string) as version
from {{ ref('customers') }}
union all
select 'orders', order_id, row_id, cast(snapshot_id as string)
from (select order_id, _row_id as row_id, _last_updated_sequence_number as number from {{ ref('orders') }})
join (select distinct latest_snapshot_id as snapshot_id, latest_sequence_number as number
    from {{ ref('orders') }}.metadata_log_entries) using (number)
