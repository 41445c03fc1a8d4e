"""Which of a run's tables a name in its SQL means."""

from collections.abc import Mapping, Sequence

from rowline.facets.names import canonical_name, path_of
from rowline.facets.sql.statement import TableReference
from rowline.store.reading.references import as_dataset, dataset_parts
from rowline.store.records import Name


def tables_meant(reference: TableReference, names: Mapping[str, Sequence[Name]]) -> set[str]:
    """The ids of the tables whose names fit best. A catalog name wins over a folder name."""
    if reference.path:
        dataset = as_dataset(reference)
        wanted = canonical_name(dataset["namespace"], dataset["name"])
        relative = "/" + reference.path.removeprefix("./").strip("/")
        return {
            table_id
            for table_id, own in names.items()
            for each in own
            if (each.namespace, each.name) == wanted
            or (":" not in reference.path and each.name.endswith(relative))
        }
    fits = {
        key: max((_fit(reference.parts, x) for x in own), default=0) for key, own in names.items()
    }
    return {key for key, fit in fits.items() if fit and fit == max(fits.values())}


def _fit(written: tuple[str, ...], name: Name) -> int:
    """Score a match: 2 for each trailing part that agrees, and 1 more for a catalog name."""
    dataset = {"namespace": name.namespace, "name": name.name}
    is_place = path_of(name.namespace, name.name) is not None and "/" in name.name
    spellings = dataset_parts(dataset | {"facets": {"symlinks": {"identifiers": [dataset]}}})
    own = spellings[is_place]
    pairs = list(zip(reversed(written), reversed(own), strict=False))
    agreeing = next((n for n, (one, other) in enumerate(pairs) if one != other), len(pairs))
    # A folder's parent need not be named after its database.
    is_fitting = agreeing and (is_place or agreeing >= min(len(pairs), 2))
    return 2 * agreeing + (not is_place) if is_fitting else 0
