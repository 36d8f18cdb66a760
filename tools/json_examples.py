"""The smallest JSON that each request takes over HTTP, for the reference."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import AwareDatetime

from minutebook.domain.entries import NewMessage
from minutebook.domain.events import Json
from minutebook.domain.values import Model, models_in

_TIME = "2026-01-31T09:00:00Z"
_BY_TYPE = {int: 1, float: 1, bool: True, bytes: "", datetime: _TIME, AwareDatetime: _TIME}
_BY_NAME = dict.fromkeys(("sha256", "manifest_sha256"), "0" * 64)


def example(model: type[Model], without: Collection[str] = ()) -> Json:
    """JSON with the model's required fields, and its `type` tag if it has one."""
    if model is NewMessage:
        return {"type": "message", "role": "user", "text": "Hello"}
    tag = {"type": model.model_fields["type"].default} if "type" in model.model_fields else {}
    return tag | {
        name: _value(name, field.annotation)
        for name, field in model.model_fields.items()
        if field.is_required() and name not in without
    }


def _value(name: str, annotation: Any) -> object:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return inner[0]
    if origin is list:
        return [_value(name, inner[0])]
    if origin is dict:
        return {"KEY": "VALUE"}
    if models := models_in(annotation):
        return example(models[0])
    if origin is Annotated:
        return _value(name, inner[0])
    return _BY_NAME.get(name) or _BY_TYPE.get(annotation, name.upper())
