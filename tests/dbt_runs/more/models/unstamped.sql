{{ config(
    materialized='table',
    file_format='delta',
    location_root=env_var('LAKE') ~ '/delta',
    pre_hook='reset spark.databricks.delta.commitInfo.userMetadata',
) }}
-- depends_on: {{ ref('sales') }}
select `order_id`, amount from {{ source('till', 'receipts') }}
