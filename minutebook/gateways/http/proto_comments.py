"""The comments in `proto/`, from which the OpenAPI document describes methods and fields."""

from functools import cache
from typing import Any

from minutebook.api import methods
from minutebook.domain.values import Model, models_in
from minutebook.wire import protobuf

# Where a descriptor's source info keeps its comments.
_MESSAGES, _SERVICES, _MEMBERS = 4, 6, 2


@cache
def comments() -> dict[tuple[str, str], str]:
    """Map (service, method) and (message, field) to comments.

    The key `(name, "")` gives the comment on the service or message itself.
    """
    found = {}
    for file in protobuf.compiled_files():
        for place in file.source_code_info.location:
            said = " ".join(place.leading_comments.split())
            match list(place.path):
                case [kind, index, *rest] if kind in (_MESSAGES, _SERVICES):
                    outer = (file.service if kind == _SERVICES else file.message_type)[index]
                    members = outer.method if kind == _SERVICES else outer.field
                    if not rest or rest[:-1] == [_MEMBERS]:
                        found[outer.name, members[rest[1]].name if rest else ""] = said
    return found


@cache
def field_comments() -> dict[tuple[type[Model], str], str]:
    """Map (model, field) to the comment on the matching protobuf field."""
    found: dict[tuple[type[Model], str], str] = {}

    def visit(message: Any, model: type[Model]) -> None:
        members = protobuf.members_of(message)
        fields = [field for field in message.fields if field.name not in members]
        if members:
            fields += members[model.model_fields["type"].default].message_type.fields
        for field in fields:
            name = field.name.removesuffix("_json")
            if (model, name) not in found:
                found[model, name] = comments().get((field.containing_type.name, field.name), "")
                for inner in models_in(model.model_fields[name].annotation):
                    visit(field.message_type, inner)

    for method in methods.METHODS:
        visit(protobuf.message_class(f"{method.name}Request").DESCRIPTOR, method.request)
        visit(protobuf.message_class(f"{method.name}Response").DESCRIPTOR, method.response)
    return found
