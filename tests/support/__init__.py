"""Servers, engines and data that the tests share."""
