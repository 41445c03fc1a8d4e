"""Tests of the lineage store."""
