"""Tests of the page and the JSON API."""
