"""Tests of what a release promises."""
