"""A method is declared once, and everything else follows from the declaration."""

import json
import re
from pathlib import Path

import pytest
from pydantic import TypeAdapter, create_model

from minutebook.api.access import ANYONE, MANAGE
from minutebook.api.declarations import GET, POST, ApiService
from minutebook.api.methods import METHODS, SERVICES
from minutebook.domain.entries import Entry
from minutebook.domain.messages import Part
from minutebook.domain.values import Model
from minutebook.gateways.http.routes import ENDPOINTS, PREFIX
from minutebook.wire.protobuf import compiled_files
from tools.client_methods import async_methods
from tools.protos.files import proto_files

HTTP_PAGE = (Path(__file__).parents[2] / "docs/reference/http.md").read_text()


class Wave(Model):
    session_id: str


class Waved(Model):
    token: str


def declared(**options):
    service = ApiService("WaveService", "waves.proto", "Waves.")
    return service.method(Wave, Waved, POST("/waves"), doc="Waves once.", **options)


def test_a_method_that_reaches_others_data_must_name_its_target():
    with pytest.raises(TypeError, match="must declare its target"):
        declared(access=MANAGE)
    with pytest.raises(TypeError, match="no field schedule_id"):
        declared(access=MANAGE, target="schedule_id")


def test_by_default_a_reply_is_audited_and_no_agent_may_call():
    method = declared(access=MANAGE, target="session_id")
    assert (method.audits_reply, method.agent_grant) == (True, None)


def test_a_published_field_keeps_its_number_and_a_new_one_takes_the_next():
    request = create_model("GetFire", __base__=Model, new=int, number=int, schedule_id=str)
    service = ApiService("ScheduleService", "schedules.proto", "")
    service.method(request, Waved, GET("/fire"), doc="", access=ANYONE)

    text = proto_files([service], compiled_files())["minutebook/v1/schedules.proto"]

    [body] = re.findall(r"message GetFireRequest {(.*?)}", text, re.DOTALL)
    assert body.split("\n  ")[1:] == [
        *("string schedule_id = 2;", "uint64 number = 3;", "int64 new = 4;\n")
    ]


def test_a_new_method_gets_its_messages_and_its_client_method(monkeypatch):
    service = ApiService("WaveService", "waves.proto", "Waves.")
    method = service.method(Wave, Waved, POST("/waves"), doc="Waves once.", access=ANYONE)
    monkeypatch.setattr("minutebook.api.sessions.WAVE", method, raising=False)

    text = proto_files([*SERVICES, service], compiled_files())["minutebook/v1/waves.proto"]

    assert "// Waves once.\n  rpc Wave(WaveRequest) returns (WaveResponse);" in text
    assert "message WaveRequest {\n  string session_id = 1;\n}" in text
    assert "async def wave(self, session_id: str) -> Waved:" in async_methods([method])


def test_no_two_methods_share_a_name():
    assert len({method.name for method in METHODS}) == len(METHODS)


@pytest.mark.parametrize(
    "endpoint", [it for it in ENDPOINTS if it.has_body], ids=lambda it: it.path
)
def test_the_body_that_the_reference_shows_is_accepted(endpoint):
    route = re.escape(f"`{endpoint.verb} {PREFIX}{endpoint.path}`")
    [body] = re.findall(rf"{route} .* `(.*)` \|$", HTTP_PAGE, re.MULTILINE)
    in_path = dict.fromkeys(endpoint.in_path, "1")
    if "sha256" in in_path:
        in_path = {"session_id": "1", "blob": {"sha256": "0" * 64, "size": 1}}

    assert endpoint.method.request.model_validate(json.loads(body) | in_path)


@pytest.mark.parametrize(("heading", "union"), [("Entries", Entry), ("Parts", Part)])
def test_each_kind_that_the_reference_shows_is_accepted(heading, union):
    section = HTTP_PAGE.split(f"## {heading}")[1].split("## ")[0]
    shown = [json.loads(it) for it in re.findall(r"`({.*})`", section)]

    parsed = [TypeAdapter(union).validate_python(it).type for it in shown]

    assert len(parsed) > 5
    assert parsed == [it["type"] for it in shown]
