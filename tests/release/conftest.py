from support.object_stores import s3  # noqa: F401
