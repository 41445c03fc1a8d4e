from support.atlas import atlan, atlas, sdk
from support.datahub import acryl, datahub
from support.marquez import marquez

__all__ = ["acryl", "atlan", "atlas", "datahub", "marquez", "sdk"]
