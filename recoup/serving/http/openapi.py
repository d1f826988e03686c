"""The OpenAPI document, made from the same types that check each call."""

from collections.abc import Sequence
from typing import Any

import msgspec

from recoup.domain.decisions import Decision
from recoup.ledger.lookups import MAX_PAGE
from recoup.serving.http.endpoints import Answers
from recoup.serving.http.protocol import Endpoint, ErrorResponse

_REFERENCE = "#/components/schemas/{name}"
_PROBLEMS = {
    400: "The body is not JSON",
    401: "The bearer key or signature is missing or wrong",
    404: "Nothing has that id",
    409: "An attempt conflicts with an earlier report of it",
    413: "The body is too large",
    422: "A field is invalid",
    429: "The service is busy",
    503: "The ledger is unavailable",
}
_ID = {"name": "id", "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
_PAGING = [
    {"name": "after", "in": "query", "schema": {"type": "string"}},
    {
        "name": "limit",
        "in": "query",
        "schema": {"type": "integer", "minimum": 1, "maximum": MAX_PAGE},
    },
]


def openapi(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    kinds = [
        ErrorResponse,
        Decision,
        *(
            kind
            for one in endpoints
            for kind in (one.body, one.answer)
            if kind not in (None, Answers)
        ),
    ]
    schemas, components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    schema_of = dict(zip(kinds, schemas, strict=True))
    # msgspec describes a union of records only when they carry a tag.
    items = {"type": "array", "items": {"anyOf": [schema_of[Decision], schema_of[ErrorResponse]]}}
    schema_of[Answers] = {
        "type": "object",
        "properties": {"decisions": items},
        "required": ["decisions"],
    }
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(
            endpoint, schema_of
        )
    return {
        "openapi": "3.1.0",
        "info": {"title": "Recoup", "version": "1"},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schema_of: dict[Any, Any]) -> dict[str, Any]:
    def content(kind: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema_of[kind]}}}

    answers = {
        str(status): {"description": text} | content(ErrorResponse)
        for status, text in _PROBLEMS.items()
    }
    operation: dict[str, Any] = {
        "summary": endpoint.summary,
        "security": [{"key": []}] if endpoint.keyed else [],
        "parameters": _PAGING if endpoint.paged else [_ID] if "{id}" in endpoint.path else [],
        "responses": {"200": {"description": "Done"} | content(endpoint.answer)} | answers,
    }
    if endpoint.body:
        size = f"At most {endpoint.max_bytes:,} bytes"
        operation["requestBody"] = {"required": True, "description": size} | content(endpoint.body)
    return operation
