"""What a commit did, worked out in plain Python from an engine's rows before and after it."""

from itertools import pairwise


def transitions(oracle):
    """(step, rows before, rows after) for each step of a Spark oracle."""
    steps = [{"rows": []}, *oracle["steps"]]
    return [(step, before["rows"], step["rows"]) for before, step in pairwise(steps)]


def difference(before, after):
    """Of two {identity: state}: the identities that were inserted, updated and deleted."""
    return {
        "inserted": after.keys() - before.keys(),
        "updated": {each for each in before.keys() & after.keys() if before[each] != after[each]},
        "deleted": before.keys() - after.keys(),
    }


def by_row_id(before, after):
    return difference(*({row_id: version for row_id, version, _ in r} for r in (before, after)))


def by_key(before, after):
    """By the column `id`. Values are compared in column order, which a rename keeps."""
    return difference(*({v["id"]: list(v.values()) for *_, v in r} for r in (before, after)))


def id_sets(rows):
    return {
        change: set(getattr(rows.row_ids, change)) for change in ("inserted", "updated", "deleted")
    }


def counts(rows):
    return rows.inserted, rows.updated, rows.deleted


def sizes(sets):
    return tuple(len(sets[change]) for change in ("inserted", "updated", "deleted"))
