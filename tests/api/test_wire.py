"""The models, the proto files and the error table say the same thing."""

from base64 import b64encode
from datetime import UTC, datetime
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest

from minutebook.api import methods
from minutebook.api.runs import CONVERSE
from minutebook.api.sessions import APPEND_STREAM, UPDATE_SESSION
from minutebook.domain import errors
from minutebook.domain.values import Model, models_in
from minutebook.wire import protobuf
from minutebook.wire.errors import TABLE, may_retry, rebuild
from minutebook.wire.grpc_status import from_headers, to_status
from tests.api.contract import FILES, RPCS

METHODS = methods.METHODS
TWINS = {f"{m.name}Request": m.request for m in METHODS} | {
    f"{m.name}Response": m.response for m in METHODS
}
SAMPLES = {
    str: "ab" * 16,
    int: 7,
    float: 0.25,
    bool: True,
    bytes: b"\0\xff",
    "sha256": "cd" * 32,
    "manifest_sha256": "cd" * 32,
    "time": datetime(1969, 7, 20, 20, 17, 40, 123456, UTC),
}
CHECKED_FIELDS = {
    "SetBudget": {"since": "2026-03"},
    "ListBudgets": {"month": "2026-03"},
    "GetScoreReport": {"since": "2026-03-01", "until": "2026-04-01"},
    "GetUsage": {"by": ["label:team"], "month": "2026-03"},
}


def filled(annotation):
    """A value with every field set, and with every member of a union in each list of them."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return filled(next(one for one in inner if one is not NoneType))
    if origin is Literal:
        return inner[-1]
    if origin is list:
        return [filled(member) for member in models_in(annotation) or inner]
    if origin is dict:
        return {"key": "value"}
    if not issubclass(annotation, Model):
        return SAMPLES.get(annotation, SAMPLES["time"])
    fields = annotation.model_fields
    values = {name: SAMPLES.get(name) or filled(field.annotation) for name, field in fields.items()}
    return values | CHECKED_FIELDS.get(annotation.__name__, {})


def test_every_rpc_has_a_method():
    paths = {f"/{rpc.containing_service.full_name}/{name}" for name, rpc in RPCS.items()}
    assert paths == {method.path for method in METHODS} | {
        APPEND_STREAM.path,
        CONVERSE.path,
    }


def test_every_message_has_the_fields_of_its_model():
    seen = set()

    def compare(message, models):
        seen.add(message.name)
        union = message.oneofs_by_name.get("type")
        members = {field.name: field.message_type for field in union.fields} if union else {}
        assert len(models) == (len(members) or 1), message.name
        for model in models:
            twins = dict(model.model_fields)
            fields = [field for field in message.fields if field.name not in members]
            if union:
                member = members[twins.pop("type").default]
                seen.add(member.name)
                fields += member.fields
            assert {f.name.removesuffix("_json") for f in fields} == set(twins), model
            for field in fields:
                twin = twins[field.name.removesuffix("_json")]
                assert field.has_presence or twin.default is not None, field.full_name
                if inner := models_in(twin.annotation):
                    compare(field.message_type, inner)

    for name, model in TWINS.items():
        compare(protobuf.message_class(name).DESCRIPTOR, [model])

    assert {name for file in FILES for name in file.message_types_by_name} - seen == {
        *("AppendStreamRequest", "NumberedAppend"),
        *("AppendStreamResponse", "AppendOutcome", "Error"),
        *("ConverseRequest", "ConverseResponse"),
        "Labels",
    }


@pytest.mark.parametrize("name", TWINS)
def test_every_field_of_every_message_survives_the_wire(name):
    sent = TWINS[name].model_validate(filled(TWINS[name]))
    data = protobuf.encode(sent, name).SerializeToString()
    assert protobuf.decode(protobuf.parse(data, name), TWINS[name]) == sent


def test_empty_and_absent_stay_apart_on_the_wire():
    update = UPDATE_SESSION.request
    for sent in (
        update(session_id="s"),
        update(session_id="s", title="", archived=False, labels={}, meta="", expected_version=0),
    ):
        assert protobuf.decode(protobuf.encode(sent, "UpdateSessionRequest"), update) == sent


def test_every_error_is_in_the_table_under_a_code_of_its_own():
    defined = [errors.MinutebookError, *errors.MinutebookError.__subclasses__()]
    defined += [narrower for error in defined[1:] for narrower in error.__subclasses__()]
    # That one travels as `unavailable`, which the clients of every release retry.
    assert {row.error for row in TABLE.values()} == set(defined) - {errors.HistoryChanged}


@pytest.mark.parametrize("code", TABLE)
def test_every_error_arrives_as_it_was_raised(code):
    status, _, trailers = to_status(TABLE[code].error("What went wrong.", count=2))
    headers = {name.encode(): b64encode(value).rstrip(b"=") for name, value in trailers}
    error = from_headers({b"grpc-status": b"%d" % status.value[0], **headers})
    assert (type(error), str(error)) == (TABLE[code].error, "What went wrong.")
    assert (error.code, error.details) == (code, {"count": "2"})


def test_a_code_from_a_newer_server_keeps_its_name_and_is_not_retried():
    error = rebuild("not_yet_invented", "The session is on hold.", {})
    assert (error.code, may_retry(error)) == ("not_yet_invented", False)
