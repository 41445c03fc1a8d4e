{{ config(
    materialized='incremental',
    incremental_strategy='merge',
    unique_key='customer_id',
    file_format='delta',
    location_root=env_var('LAKE') ~ '/delta',
    tblproperties={'delta.enableRowTracking': 'true'},
) }}

select customer_id, city from {{ ref('todays_sales') }}
