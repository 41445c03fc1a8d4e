"""What the tests of `locate` share."""

import rowline

ADA = "ada@example.org"


def located(table, where=None, **options):
    return rowline.locate(table, where, **options).to_pylist()


def places(table, where=None, **options):
    return sorted((x["place"], x["rows"] or 0) for x in located(table, where, **options))
