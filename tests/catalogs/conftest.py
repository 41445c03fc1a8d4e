from support.datahub import acryl, datahub
from support.marquez import marquez

__all__ = ["acryl", "datahub", "marquez"]
