{{ config(
    materialized='table',
    file_format='iceberg',
    schema='iceberg.shop',
    meta={'rowline_table': env_var('LAKE') ~ '/iceberg/shop/{identifier}'},
    post_hook=['insert into {{ this }} values (2)', 'select no_such_column'],
) }}
select 1 as n
