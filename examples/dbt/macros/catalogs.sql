{# dbt-spark has no setting for a catalog. These two let a schema hold one, as in iceberg.shop. #}

{% macro generate_schema_name(custom_schema_name, node) -%}
    {{ custom_schema_name or target.schema }}
{%- endmacro %}

{# Spark lists tables without their catalog. dbt would not know them again, and replace them. #}
{% macro spark__list_relations_without_caching(relation) %}
    {% set tables = [] %}
    {% for row in run_query("show table extended in " ~ relation.schema ~ " like '*'") %}
        {% do tables.append([relation.schema, row[1], row[2], row[3]]) %}
    {% endfor %}
    {% do return(tables) %}
{% endmacro %}
