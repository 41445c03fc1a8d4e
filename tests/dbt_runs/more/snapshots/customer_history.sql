{% snapshot customer_history %}
{{ config(
    unique_key='customer_id',
    strategy='check',
    check_cols=['city'],
    file_format='delta',
    location_root=env_var('LAKE') ~ '/delta',
    pre_hook='set spark.databricks.delta.commitInfo.userMetadata={"openlineage.run-id":"{{ invocation_id }}"}',
) }}
select * from {{ ref('customers') }}
{% endsnapshot %}
