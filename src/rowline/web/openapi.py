"""The OpenAPI document, generated from the endpoints' types."""

from typing import Any

import msgspec

from rowline._core.client import VALUES_HEADER
from rowline._core.wire import ARROW, JSON_LINES
from rowline._version import __version__
from rowline.questions.answer import Question
from rowline.questions.asking import QUESTIONS
from rowline.store.records import Edge
from rowline.web import endpoints, health
from rowline.web.endpoints import Endpoint, Page

ENDPOINTS = endpoints.ENDPOINTS | health.ENDPOINTS
EXPORT_TYPES = {"csv": "text/csv", "mermaid": "text/plain", "dot": "text/vnd.graphviz"}
_ERRORS = {
    "400": "A parameter is wrong, or a name fits several tables.",
    "401": "The read token is missing or wrong.",
    "403": "This is the write token, or the server does not answer for this table or this host.",
    "404": "The store knows no such thing.",
    "503": "The store is down, the server is busy, or the query timed out. See Retry-After.",
}
_STREAMED = (
    'The records. They are whole only if the last line is {"end": {...}}, which also has `gaps`, '
    "`notices` and `next`. In Arrow, that is the metadata `rowline` of a last, empty batch."
)


class Refusal(msgspec.Struct):
    error: str


def document() -> dict[str, Any]:
    answers = [each.__annotations__["return"] for each in ENDPOINTS.values()]
    (error, *schemas), components = msgspec.json.schema_components(
        [Refusal, *(Page[Edge] if each == list[Edge] else each for each in answers)],
        ref_template="#/components/schemas/{name}",
    )
    errors = {
        status: {"description": meaning, "content": {"application/json": {"schema": error}}}
        for status, meaning in _ERRORS.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "rowline", "version": __version__},
        "security": [{"readToken": []}],
        "paths": {
            path: {"get": _operation(endpoint, schema, errors)}
            for (path, endpoint), schema in zip(ENDPOINTS.items(), schemas, strict=True)
        }
        | {path: {"post": _question(kind, errors)} for path, kind in QUESTIONS.items()},
        "components": {
            "schemas": components,
            "securitySchemes": {
                "readToken": {"type": "http", "scheme": "bearer"},
                "valuesToken": {"type": "apiKey", "in": "header", "name": VALUES_HEADER},
            },
        },
    }


def _question(kind: type[Question], errors: dict[str, Any]) -> dict[str, Any]:
    body = msgspec.json.schema(kind)["$defs"][kind.__name__]
    content = {media: {"schema": {"type": "string"}} for media in (JSON_LINES, ARROW)}
    with_values: list[object] = [{"readToken": [], "valuesToken": []}] * kind.needs_values
    return {
        "operationId": kind.__name__.lower(),
        "summary": kind.__doc__,
        "security": [{"readToken": []}, *with_values],
        "requestBody": {"required": True, "content": {"application/json": {"schema": body}}},
        "responses": {"200": {"description": _STREAMED, "content": content}, **errors},
    }


def _operation(endpoint: Endpoint, answer: object, errors: dict[str, Any]) -> dict[str, Any]:
    query = endpoint.__annotations__["query"]
    fields = msgspec.json.schema(query)["$defs"][query.__name__]
    content: dict[str, Any] = {"application/json": {"schema": answer}}
    if "format" in fields["properties"]:
        content |= {media: {"schema": {"type": "string"}} for media in EXPORT_TYPES.values()}
    return {
        "operationId": endpoint.__name__,
        "summary": endpoint.__doc__,
        "parameters": [
            {
                "name": name,
                "in": "query",
                "required": name in fields["required"],
                # A query string has no null: the parameter is left out.
                "schema": schema.get("anyOf", [schema])[0],
            }
            for name, schema in fields["properties"].items()
        ],
        "responses": {"200": {"description": "The answer.", "content": content}, **errors},
    }
