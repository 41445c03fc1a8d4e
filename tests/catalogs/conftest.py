from support.marquez import marquez

__all__ = ["marquez"]
