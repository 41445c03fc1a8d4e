from support.marquez import marquez
from support.object_stores import s3

__all__ = ["marquez", "s3"]
