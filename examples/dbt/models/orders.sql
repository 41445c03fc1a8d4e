{# Iceberg's catalog chooses the folder, so rowline is told where that is. #}
{{ config(
    materialized='incremental',
    incremental_strategy='merge',
    unique_key='order_id',
    file_format='iceberg',
    schema='iceberg.shop',
    tblproperties={'format-version': '3'},
    meta={'rowline_table': env_var('LAKE') ~ '/iceberg/shop/orders'},
) }}

select order_id, customer_id, status, amount from {{ ref('todays_sales') }}
