{{ config(materialized='ephemeral') }}

select order_id, customer_id, city, status, amount
from {{ ref('sales') }}
where day = {{ var('day') }}
