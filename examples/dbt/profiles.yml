shop:
  target: local
  outputs:
    local:
      type: spark
      method: session
      host: localhost
      schema: shop
      threads: 2
      server_side_parameters:
        spark.jars.packages: "{{ env_var('SPARK_PACKAGES', 'io.delta:delta-spark_4.1_2.13:4.4.0,org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0') }}"
        spark.sql.extensions: io.delta.sql.DeltaSparkSessionExtension,org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions
        spark.sql.catalog.spark_catalog: org.apache.spark.sql.delta.catalog.DeltaCatalog
        spark.sql.catalog.iceberg: org.apache.iceberg.spark.SparkCatalog
        spark.sql.catalog.iceberg.type: hadoop
        spark.sql.catalog.iceberg.warehouse: "{{ env_var('LAKE') }}/iceberg"
        spark.sql.warehouse.dir: "{{ env_var('LAKE') }}/warehouse"
        spark.hadoop.javax.jdo.option.ConnectionURL: "jdbc:derby:{{ env_var('LAKE') }}/metastore;create=true"
