"""What `rowline.run`, the Airflow plugin and the dbt wrapper share. All of it runs inside a job."""
