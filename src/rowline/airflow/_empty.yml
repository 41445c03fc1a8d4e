# Given as OPENLINEAGE_CONFIG, so that no stray openlineage.yml overrules Airflow's own transport.
