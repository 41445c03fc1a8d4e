from support.object_stores import azure, s3  # noqa: F401
from support.postgresql import postgresql, postgresql_url  # noqa: F401
from support.spark_shell import spark_sql  # noqa: F401
from support.table_catalogs import rest_catalog, sql_catalog  # noqa: F401
from support.unity_catalog import unity  # noqa: F401
