"""The OpenAPI document, derived from the routes' signatures and the types in them."""

import inspect
from collections.abc import AsyncIterator, Iterator
from importlib.metadata import version
from typing import Any, get_origin

import msgspec

from rota.events.avro import field_docs
from rota.gateway.answers import Problem
from rota.gateway.routes import Route

_REFERENCE = "#/components/schemas/{name}"
_PROBLEMS = {
    "400": "The request is invalid, or was refused. Nothing changed.",
    "403": "The token is missing or wrong, or the caller lacks the right.",
    "404": "What it names does not exist.",
    "408": "The body came too slowly.",
    "413": "The body is too large.",
    "503": "A part of the cluster does not answer. Repeat a write under the same request id.",
}
_LINK = {
    "description": 'With `limit`, and unless this is the last page: `<URL>; rel="next"`.',
    "schema": {"type": "string"},
}


def document(routes: list[Route]) -> dict[str, Any]:
    bodies = [each.body_type for each in routes if each.body_type]
    answers = [each.answer_type for each in routes if not is_stream(each)]
    types = [Problem, *bodies, *answers]
    schemas, components = msgspec.json.schema_components(types, ref_template=_REFERENCE)
    schema_of = dict(zip(types, schemas, strict=True))
    for cls in _structs(msgspec.Struct):
        _describe_fields(cls, components.get(cls.__name__, {}))
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schema_of)
    whole: dict[str, Any] = {
        "openapi": "3.1.0",
        "info": {"title": "Rota", "version": version("rota")},
        "security": [{"token": []}, {}],  # The local socket needs none.
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                status: {"description": text, "content": _json(schema_of[Problem])}
                for status, text in _PROBLEMS.items()
            },
        },
    }
    # What is not HTTP, or has a line of over 8 KiB, is refused before it reaches a route.
    whole["components"]["responses"]["400"]["content"]["text/plain"] = {}
    _make_portable(whole)
    return whole


def is_stream(route: Route) -> bool:
    return get_origin(route.answer_type) is AsyncIterator


def _operation(route: Route, schema_of: dict[Any, Any]) -> dict[str, Any]:
    summary, _, description = inspect.cleandoc(route.handler.__doc__ or "").partition("\n\n")
    success: dict[str, Any] = {"description": summary}
    if is_stream(route):
        success["content"] = {"text/event-stream": {}}
    else:
        success["content"] = _json(schema_of[route.answer_type])
    if route.paged_by:
        success["headers"] = {"Link": _LINK}
    problems = {status: {"$ref": f"#/components/responses/{status}"} for status in _PROBLEMS}
    operation = {
        "operationId": route.handler.__name__,
        "summary": summary,
        "parameters": list(_parameters(route)),
        "responses": {"200": success, **problems},
    }
    if description:
        operation["description"] = description
    if route.body_type:
        operation["requestBody"] = {"required": True, "content": _json(schema_of[route.body_type])}
    return operation


def _parameters(route: Route) -> Iterator[dict[str, Any]]:
    for field in msgspec.structs.fields(route.parameters):
        schema = msgspec.json.schema(field.type)
        named = schema.pop("$defs", {})
        for option in schema.pop("anyOf", ()):  # A query has no null; it leaves the name out.
            schema |= {} if option == {"type": "null"} else option
        if reference := schema.get("items", {}).get("$ref"):
            schema["items"] = named[reference.rpartition("/")[2]]
        if not field.required and field.default is not None:
            schema["default"] = msgspec.to_builtins(field.default)
        described = {"description": schema.pop("description")} if "description" in schema else {}
        place = "path" if field.name in route.path_names else "query"
        yield {"name": field.name, "in": place, "required": field.required, "schema": schema} | (
            described
        )


def _json(schema: Any) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _structs(base: Any) -> Iterator[type]:
    for cls in base.__subclasses__():
        if cls.__module__.startswith("rota."):
            yield cls
            yield from _structs(cls)


def _describe_fields(cls: Any, component: dict[str, Any]) -> None:
    properties = component.get("properties", {})
    if properties and properties.keys() - {"type"} == set(cls.__struct_fields__) - {"type"}:
        for name, text in field_docs(cls).items():
            properties[name]["description"] = text


def _make_portable(value: Any) -> None:
    """JSON Schema's regular expressions are JavaScript's, and it does not check an encoding."""
    if isinstance(value, dict) and isinstance(value.get("pattern"), str):
        value["pattern"] = value["pattern"].replace(r"\Z", "$")
    if isinstance(value, dict) and value.get("contentEncoding") == "base64":
        value["pattern"] = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _make_portable(each)
