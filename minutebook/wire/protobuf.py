"""Models to protobuf and back, driven by the compiled `proto/` files.

A model and its message have the same field names, with three conventions:

- a message with a oneof called `type` is a tagged union, and the message's other fields belong to
  every member of the union;
- a message whose one field is `values` is a map that can be absent;
- a string field `x_json` carries the model's `x`, which is an object or has several types.

Protobuf does not send a zero or an empty string. Such a field reads as the model's default, or as
zero if the model has no default.
"""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, TypeVar

import orjson
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError, Message
from pydantic import ValidationError

from minutebook.domain import limits
from minutebook.domain.errors import InvalidArgument
from minutebook.domain.values import UNIX_EPOCH, Model, models_in, refusal

M = TypeVar("M", bound=Model)
Convert = Callable[[Any], Any]
FRAMING_BYTES = 32
"""The most overhead that a frame of the append stream adds to each request in it."""
_TIMESTAMP = "google.protobuf.Timestamp"
_ACTION = "minutebook.v1.Action"


def compiled_files() -> Iterable[Any]:
    compiled = (files("minutebook.wire") / "descriptors.binpb").read_bytes()
    return descriptor_pb2.FileDescriptorSet.FromString(compiled).file


def _load() -> descriptor_pool.DescriptorPool:
    # Build a private pool instead of using generated modules. Those would tie every application
    # that installs this client to one version of the protobuf runtime.
    pool = descriptor_pool.DescriptorPool()
    for file in compiled_files():
        pool.Add(file)
    return pool


POOL = _load()


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"minutebook.v1.{name}"))


def fields_of(model: Model, name: str) -> dict[str, Any]:
    """The model as the fields of the message `name`, to be nested in another message."""
    fields: dict[str, Any] = _writer(message_class(name).DESCRIPTOR)(model)
    return fields


def encode(model: Model, name: str) -> Any:
    return message_class(name)(**fields_of(model, name))


def encode_request(request: Model, method_name: str) -> bytes:
    data: bytes = encode(request, f"{method_name}Request").SerializeToString()
    limits.REQUEST_BYTES.check(len(data) + FRAMING_BYTES)
    return data


@cache
def frame_of_bytes() -> Any:
    """`AppendStreamRequest`, with each `append` left as bytes so that it is handled on its own."""
    file = descriptor_pb2.FileDescriptorProto(
        name="frame", package="minutebook.v1", syntax="proto3"
    )
    for name in ("AppendStreamRequest", "NumberedAppend"):
        message_class(name).DESCRIPTOR.CopyToProto(file.message_type.add())
    [append] = [field for field in file.message_type[1].field if field.name == "append"]
    append.type = append.TYPE_BYTES
    append.ClearField("type_name")
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(
        pool.FindMessageTypeByName("minutebook.v1.AppendStreamRequest")
    )


def decode(message: Message, model: type[M]) -> M:
    try:
        return model.model_validate(_reader(message.DESCRIPTOR, (model,))(message))
    except ValidationError as error:
        raise refusal(error) from None
    except orjson.JSONDecodeError:
        raise InvalidArgument("A field whose name ends in _json does not hold JSON.") from None
    except (ValueError, OverflowError):
        raise InvalidArgument("A timestamp is out of range.") from None


def parse(data: bytes, name: str) -> Any:
    try:
        return message_class(name).FromString(data)
    except DecodeError:
        raise InvalidArgument(f"The bytes are not a {name}.") from None


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def members_of(descriptor: Any) -> dict[str, Any]:
    union = descriptor.oneofs_by_name.get("type")
    return {field.name: field for field in union.fields} if union else {}


def _each(field: Any, convert: Convert) -> Convert:
    return (lambda values: list(map(convert, values))) if field.is_repeated else convert


def _timestamp(instant: datetime) -> dict[str, int]:
    since = instant - UNIX_EPOCH
    return {"seconds": since.days * 86_400 + since.seconds, "nanos": since.microseconds * 1000}


@cache
def _writer(descriptor: Any) -> Convert:
    if descriptor.full_name == _TIMESTAMP:
        return _timestamp
    if list(descriptor.fields_by_name) == ["values"]:
        return lambda values: {"values": values}
    if descriptor.full_name == _ACTION:  # Its fields are all plain, and protobuf skips a None.
        return vars
    members = {name: _writer(field.message_type) for name, field in members_of(descriptor).items()}
    plan: list[tuple[str, str, Convert | None, bool]] = []
    for field in descriptor.fields:
        if field.name.endswith("_json"):
            plan.append((field.name, field.name.removesuffix("_json"), orjson.dumps, True))
        elif field.name not in members:
            nested = field.message_type and not is_map(field)
            convert = _each(field, _writer(field.message_type)) if nested else None
            plan.append((field.name, field.name, convert, field.has_presence))

    def write(model: Any) -> dict[str, Any]:
        given, fields = model.__dict__, {}
        for name, attribute, convert, sends_zero in plan:
            if (value := given[attribute]) or (sends_zero and value is not None):
                fields[name] = convert(value) if convert else value
        if members:
            fields[model.type] = members[model.type](model)
        return fields

    return write


@cache
def _reader(descriptor: Any, models: tuple[type[Model], ...]) -> Convert:
    """`models` is the message's one model, or the members of its union."""
    if descriptor.full_name == _TIMESTAMP:
        return lambda stamp: UNIX_EPOCH + timedelta(0, stamp.seconds, stamp.nanos // 1000)
    if list(descriptor.fields_by_name) == ["values"]:
        return lambda message: dict(message.values)
    members = members_of(descriptor)
    plan: dict[Any, tuple[str, Convert | None]] = {}
    zeroes = {}
    for field in descriptor.fields:
        name = field.name.removesuffix("_json")
        twin = models[0].model_fields.get(name)
        convert: Convert | None = list if field.is_repeated else None
        if name != field.name:
            convert = orjson.loads
        elif is_map(field):
            convert = dict
        elif name in members:
            member = tuple(m for m in models if m.model_fields["type"].default == name)
            convert = _reader(field.message_type, member)
        elif field.message_type:
            inner = models_in(twin.annotation) if twin else ()
            convert = _each(field, _reader(field.message_type, inner))
        elif twin and twin.is_required() and not field.has_presence:
            zeroes[name] = field.default_value
        if twin and twin.default == []:
            zeroes[name] = ()  # Quicker than the deep copy that pydantic makes of such a default.
        plan[field] = (name, convert)

    def read(message: Message) -> dict[str, Any]:
        fields: dict[str, Any] = zeroes.copy()
        for field, value in message.ListFields():
            name, convert = plan[field]
            converted = convert(value) if convert else value
            if name in members:
                fields.update(converted, type=name)
            else:
                fields[name] = converted
        return fields

    return _sharing(read, models[0]) if descriptor.full_name == _ACTION else read


def _sharing(read: Convert, model: type[Model]) -> Convert:
    """Decode equal messages only once. A page of sessions repeats a few actions in every row."""

    @lru_cache(maxsize=256)
    def of_bytes(data: bytes) -> Model:
        return model.model_validate(read(message_class(model.__name__).FromString(data)))

    return lambda message: of_bytes(message.SerializeToString())
