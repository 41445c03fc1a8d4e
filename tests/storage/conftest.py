from support.object_stores import azure, s3
from support.postgresql import postgresql
from support.table_catalogs import rest_catalog, sql_catalog
from support.unity_catalog import unity

__all__ = ["azure", "postgresql", "rest_catalog", "s3", "sql_catalog", "unity"]
