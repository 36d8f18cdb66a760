"""Builds the OpenAPI document: schemas from the models, descriptions from comments in `proto/`."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import orjson
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, models_json_schema

import minutebook
from minutebook.api.events import WATCH, Frame
from minutebook.api.runs import PROMPT
from minutebook.domain.entries import NewMessage
from minutebook.domain.messages import Blob
from minutebook.domain.values import Model
from minutebook.gateways.http import problems, streams
from minutebook.gateways.http.proto_comments import comments, field_comments
from minutebook.gateways.http.requests import key_field
from minutebook.gateways.http.routes import ENDPOINTS, PREFIX, Endpoint

Json = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_TEXT = {"type": "string"}
_TIMES = "ISO 8601, a date, `yesterday 14:00` or `2h ago`. Without an offset it is in UTC."
_STREAM = (
    "Each event's data is a Frame and its id is the frame's cursor. A stream that fails ends "
    "with an event named `problem`. A prompt's stream begins with an event named `receipt`."
)
_ABOUT = (
    "The methods of the gRPC API, as JSON. Bytes are in URL-safe base64. "
    "Answers may gain fields in any release."
)


class Problem(Model):
    """RFC 9457. Branch on `code`, which never changes."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    details: dict[str, str]


class _Schemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Json:
        made, model = super().model_schema(schema), schema["cls"]
        for name, field in made.get("properties", {}).items():
            if said := field_comments().get((model, name)):
                field["description"] = said
        if self.mode == "serialization":
            made.pop("additionalProperties", None)
            made["required"] = list(made["properties"])
        elif "const" in made["properties"].get("type", {}) and model is not NewMessage:
            made["required"] = ["type", *made.get("required", ())]
        return made


@cache
def encoded() -> bytes:
    return orjson.dumps(document())


def document() -> Json:
    wanted: list[tuple[type[Model], JsonSchemaMode]] = [(Blob, "validation")]
    wanted += [(it.method.request, "validation") for it in ENDPOINTS]
    answers: list[type[Model]] = [Frame, Problem, *(it.method.response for it in ENDPOINTS)]
    wanted += [(model, "serialization") for model in answers]
    refs, found = models_json_schema(
        list(dict.fromkeys(wanted)), ref_template=_SCHEMAS + "{model}", schema_generator=_Schemas
    )
    schemas = found["$defs"]

    def fields_of(model: type[Model]) -> Json:
        schema: Json = schemas[refs[model, "validation"]["$ref"].removeprefix(_SCHEMAS)]
        return schema

    paths: Json = {}
    for endpoint in ENDPOINTS:
        method, asked = endpoint.method, fields_of(endpoint.method.request)
        if "blob" in asked["properties"]:
            asked = _without(asked, {"blob"})
            asked["properties"] |= fields_of(Blob)["properties"]
        path = PREFIX + endpoint.path.replace(":path", "")
        paths.setdefault(path, {})[endpoint.verb.lower()] = {
            **_heading(endpoint),
            **_inputs(endpoint, asked),
            "responses": _responses(endpoint, refs[method.response, "serialization"]),
        }
    refusal = {problems.MEDIA_TYPE: {"schema": refs[Problem, "serialization"]}}
    used = set(_used([paths, refusal], schemas, set()))
    return {
        "openapi": "3.1.0",
        "info": {"title": "Minutebook", "version": minutebook.__version__, "description": _ABOUT},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
            "responses": {
                "Problem": {"description": "A refusal or a failure.", "content": refusal}
            },
            "schemas": {name: schema for name, schema in schemas.items() if name in used},
        },
    }


def _siblings(endpoint: Endpoint) -> list[Endpoint]:
    return [it for it in ENDPOINTS if it.method is endpoint.method]


def _heading(endpoint: Endpoint) -> Json:
    method, name = endpoint.method, endpoint.method.name
    if endpoint != _siblings(endpoint)[0]:
        name += f"By{endpoint.in_path[0].title()}" if endpoint.in_path else "All"
    return {
        "operationId": name,
        "tags": [method.service.removesuffix("Service")],
        "description": comments().get((method.service, method.name), ""),
    }


def _inputs(endpoint: Endpoint, asked: Json) -> Json:
    parameters = [_parameter(name, "path", asked) for name in endpoint.in_path]
    if key := key_field(endpoint.method.request):
        said = f"Sets `{key}`. Repeating the request returns the first answer."
        parameters.append(_header("Idempotency-Key", said))
    if endpoint.method is WATCH:
        parameters.append(_header("Last-Event-ID", "Overrides `after`."))
    rest = _without(asked, {name for it in _siblings(endpoint) for name in it.in_path})
    if not endpoint.has_body:
        return {
            "parameters": parameters + [_parameter(n, "query", rest) for n in rest["properties"]]
        }
    rest["required"] = [name for name in rest["required"] if name != key]
    body = {"required": bool(rest["required"]), "content": {"application/json": {"schema": rest}}}
    return {"parameters": parameters, "requestBody": body}


def _without(schema: Json, names: set[str]) -> Json:
    return {
        "type": "object",
        "additionalProperties": False,
        "properties": {name: it for name, it in schema["properties"].items() if name not in names},
        "required": [name for name in schema.get("required", ()) if name not in names],
    }


def _header(name: str, description: str) -> Json:
    return {"name": name, "in": "header", "description": description, "schema": _TEXT}


def _parameter(name: str, where: str, asked: Json) -> Json:
    field = asked["properties"][name]
    said = [field.get("description")]
    given = next(it for it in field.get("anyOf", [field]) if it.get("type") != "null")
    schema = {key: value for key, value in given.items() if key != "description"}
    if schema.get("type") == "object":
        schema = {"type": "array", "items": _TEXT}
        said.append("Each as `KEY=VALUE`.")
    elif schema.get("format") == "date-time":
        schema = {**_TEXT, "examples": ["2h ago"]}
        said.append(_TIMES)
    elif name == "token":
        schema["default"] = "latest"
    elif where == "path":
        schema.pop("default", None)
    return {
        "name": name,
        "in": where,
        "required": where == "path" or name in asked.get("required", ()),
        "description": " ".join(filter(None, said)),
        "schema": schema,
    }


def _responses(endpoint: Endpoint, answer: Json) -> Json:
    content: Json = {"application/json": {"schema": answer}}
    responses: Json = {"200": {"description": "Done.", "content": content}}
    if endpoint.method in (WATCH, PROMPT):
        frames = {"x-event-data": {"$ref": _SCHEMAS + Frame.__name__}}
        content[streams.MEDIA_TYPE] = frames
        responses["200"]["description"] = _STREAM
    if endpoint.method is WATCH:
        del content["application/json"]
        responses["204"] = {"description": "The session is deleted, and nothing is left to send."}
    return responses | {"default": {"$ref": "#/components/responses/Problem"}}


def _used(value: object, schemas: Json, seen: set[str]) -> Iterator[str]:
    """Yield the schemas that `value` references. Inlined request schemas are not among them."""
    if isinstance(value, str) and value.startswith(_SCHEMAS):
        if (name := value.removeprefix(_SCHEMAS)) not in seen:
            seen.add(name)
            yield name
            yield from _used(schemas[name], schemas, seen)
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _used(child, schemas, seen)
