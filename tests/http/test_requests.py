import json

import jsonschema
import pytest

from minutebook.api import methods
from minutebook.domain import limits
from minutebook.gateways.http.routes import ENDPOINTS
from tests.http.conftest import APP
from tests.http.web import Web, code

HELLO = {"entries": [{"role": "user", "text": "Hello"}]}
NO_SESSION = "/sessions/00000000-0000-4000-8000-000000000000"


def texts(api, session, **query):
    messages = api.get(f"{session}/transcript", params=query).json()["messages"]
    return [part["text"] for message in messages for part in message["parts"]]


def test_every_method_has_a_route_of_its_own():
    assert {it.method for it in ENDPOINTS} == set(methods.METHODS)
    assert len({(it.verb, it.path) for it in ENDPOINTS}) == len(ENDPOINTS)


def test_no_route_answers_without_a_credential(rig):
    stranger = Web(rig.server, prefix="/v1")
    for endpoint in ENDPOINTS:
        path = endpoint.path.replace(":path", "").format(**dict.fromkeys(endpoint.in_path, "1"))
        response = stranger.request(endpoint.verb, path)
        assert (code(response), response.headers["www-authenticate"]) == (
            "unauthenticated",
            "Bearer",
        )


def test_probes_and_the_document_need_no_credential(rig):
    for path in ("/healthz", "/readyz", "/v1/openapi.json"):
        assert Web(rig.server).get(path).status_code == 200


def test_a_session_is_the_same_as_over_grpc(rig, api, session):
    api.post(f"{session}/events", json=HELLO)
    row = rig.book.get_session(session.rpartition("/")[2])
    assert api.get(session).json()["session"] == row.model_dump(mode="json")
    assert api.get("/sessions", params={"id_prefix": row.id}).json()["total"] == 1


def test_an_answer_is_as_the_document_says(api, session):
    api.post(f"{session}/events", json=HELLO)
    document = api.get("/openapi.json").json()
    for tail in ("", "/transcript", "/events", "/tree", "/diff", "/proofs/{version}"):
        said = document["paths"]["/v1/sessions/{session_id}" + tail]["get"]["responses"]["200"]
        schema = said["content"]["application/json"]["schema"] | document
        jsonschema.validate(api.get(session + tail.format(version=1)).json(), schema)


def test_the_past_is_asked_for_by_version_or_by_a_typed_time(api, session):
    api.post(f"{session}/events", json=HELLO)
    assert texts(api, session, at_version=1) == []
    assert texts(api, session, at_time="now") == ["Hello"]
    assert api.get("/sessions?at_time=2h ago").json()["sessions"] == []
    assert "at_time" in api.get("/sessions?at_time=teatime").json()["detail"]


def test_lists_and_maps_fit_in_a_query(api):
    api.post("/sessions", json={"labels": {"team": "a=b,c", "tier": "1"}})
    for query, total in [
        ("labels=team%3Da%3Db,c&labels=tier=1&states=idle,failed", 1),
        ("labels=tier=1&states=failed&states=idle", 1),
        ("labels=tier=2", 0),
    ]:
        assert api.get(f"/sessions?{query}").json()["total"] == total


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_repeated_idempotency_key_stores_nothing_more(api, session, quote):
    key = session[-12:]
    first = api.post(f"{session}/events", json=HELLO, headers={"Idempotency-Key": key})
    again = api.post(
        f"{session}/events", json=HELLO, headers={"Idempotency-Key": quote + key + quote}
    )
    assert again.json()["version"] == first.json()["version"]
    assert texts(api, session) == ["Hello"]
    other = {"entries": [{"role": "user", "text": "Other"}]}
    refusal = api.post(f"{session}/events", json=other, headers={"Idempotency-Key": key})
    assert code(refusal).startswith("idempotency")


def test_an_unknown_field_is_refused_with_the_fields_that_there_are(api, session):
    said = {"role": "user", "text": "Hi"}
    for response, listed in [
        (api.get("/search?q=refund"), "session_id, since, text"),
        (api.post(f"{session}/prompt", json={"text": "Hi", "harness": "it"}), "choices"),
        (api.post(f"{session}/prompt", json={"choices": {"agent": "it"}}), "harness"),
        (api.post(f"{session}/events", json={"entries": [said | {"who": 1}]}), "role"),
    ]:
        assert listed in response.json()["detail"].partition("The fields are")[2]
    for wrong in {"role": "nobody"}, {"type": "nothing"}, {"parts": [5]}:
        response = api.post(f"{session}/events", json={"entries": [said | wrong]})
        assert "The fields are" not in response.json()["detail"]


def test_the_access_table_applies(rig, session):
    member, analyst = (
        Web(rig.server, rig.book.create_token(role, role).secret, "/v1")
        for role in ("member", "analyst")
    )
    assert code(member.get(session)) == code(member.get(NO_SESSION)) == "session_not_found"
    assert code(analyst.post("/sessions")) == "permission_denied"
    assert analyst.get("/usage").status_code == 200


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"title": ', "line 1, column 11"),
        (b"[]", "not a JSON object"),
        (b'{"title": "\xff"}', "UTF-8"),
        (b'{"title": NaN}', "NaN"),
        (b'{"titel": "x"}', "titel"),
        (b'{"title": 5}', "title"),
        (b"[" * 100_000, "nests"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause(api, body, cause):
    response = api.post("/sessions", data=body)
    assert code(response) == "invalid_argument"
    assert cause in response.json()["detail"]


def test_a_body_as_editors_and_javascript_make_it_is_read(api):
    body = json.dumps({"title": "Café \ud83d"}, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    assert api.post("/sessions", data=body).json()["session"]["title"].startswith("Café")


def test_a_body_past_the_limit_is_refused_unread(api):
    declared = {"Content-Length": str(limits.REQUEST_BYTES.value + 1)}
    assert code(api.post("/sessions", headers=declared)) == "limit_exceeded"


def test_a_request_that_contradicts_itself_is_refused(api, session):
    assert code(api.patch(session, json={"session_id": NO_SESSION[10:]})) == "invalid_argument"
    assert code(api.post("/sessions?title=Lost")) == "invalid_argument"
    assert code(api.get("/sessions?model=a&model=b")) == "invalid_argument"


def test_a_wrong_path_or_verb_is_a_problem_too(api):
    assert code(api.get("/session")) == "route_not_found"
    response = api.put("/sessions")
    assert (code(response), response.headers["allow"]) == ("method_not_allowed", "GET, POST")


@pytest.mark.parametrize(
    ("host", "known"),
    [
        *((it, True) for it in ("localhost:1", "[::1]", "Book.Example.", "a.books.example")),
        *((it, False) for it in ("other.example", "a.b.books.example", "x@localhost", "[", "")),
    ],
)
def test_only_known_hosts_are_answered(rig, api, host, known):
    assert api.get("/server", headers={"Host": host}).status_code == (200 if known else 400)
    assert Web(rig.server).get("/sign-in", headers={"Host": host}).ok == known
    assert Web(rig.server).get("/healthz", headers={"Host": host}).ok


@pytest.mark.parametrize("origin", [APP, APP + ".example", APP + ":8443", "null"])
def test_only_the_exact_origin_may_call_from_a_page(api, origin):
    asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = "authorization,idempotency-key"
    for response in api.options("/sessions", headers=asking), api.get("/nothing", headers=asking):
        assert response.headers.get("access-control-allow-origin") == (
            APP if origin == APP else None
        )
        assert "access-control-allow-credentials" not in response.headers


def test_no_origin_may_by_default(server):
    response = Web(server, server.token).get("/v1/server", headers={"Origin": APP})
    assert response.ok
    assert "access-control-allow-origin" not in response.headers


def test_erasures_are_listed_and_the_log_is_verified(rig, api, session):
    erasure = api.post(f"{session}/erase").json()["erasure"]
    assert [it.id for it in rig.book.erasures()] == [erasure["id"]]
    kept = rig.book.checkpoint().note
    assert rig.book.verify_log(kept).erased_contents > 0
    size = kept.split("\n")[1]
    forged = {"checkpoints": [kept.replace(f"\n{size}\n", f"\n{int(size) - 1}\n")]}
    assert code(api.post("/audit/verify", json=forged)) == "checkpoint_untrusted"


def test_a_path_takes_an_agents_own_id(api):
    ours = api.post("/sessions", json={"harness_session_id": "ses_7Fk2Qx"}).json()["session"]["id"]

    assert api.get("/sessions/ses_7Fk2Qx").json()["session"]["id"] == ours
