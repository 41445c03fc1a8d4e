"""Validation of events against the official JSON Schemas and our own, with no network."""

import json
from functools import cache

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from support.shared import REPOSITORY, corpus


@cache
def _validator(url):
    files = [*corpus("openlineage-schemas").glob("*.json"), *REPOSITORY.glob("schemas/*.json")]
    resources = [Resource.from_contents(json.loads(file.read_text())) for file in files]
    registry = Registry().with_resources((each.id(), each) for each in resources).crawl()
    checker = Draft202012Validator.FORMAT_CHECKER
    return Draft202012Validator({"$ref": url}, registry=registry, format_checker=checker)


def validate(event):
    """The event against its schema, and each facet against the schema that it names."""
    _validator(event["schemaURL"]).validate(event)
    for owner in (event["run"], event["job"], *event["inputs"], *event["outputs"]):
        for group in ("facets", "inputFacets", "outputFacets"):
            for facet in owner.get(group, {}).values():
                _validator(facet["_schemaURL"]).validate(facet)
