{{ config(materialized='view', location_root=env_var('LAKE') ~ '/delta') }}
select city from {{ ref('customer_history') }}
