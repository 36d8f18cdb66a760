from concurrent.futures import ThreadPoolExecutor

import pytest

from minutebook import Client
from minutebook.domain import limits
from tests.api.calls import refused
from tests.hooks import Hook


@pytest.fixture
def service(ada):
    return ada.create_service("Desk").id


@pytest.fixture
def hook(site, ada, service):
    return Hook(site.second.http, service, ada.rotate_secret(service))


def test_a_message_is_acknowledged_once_durable_and_its_answer_is_waited_for(hook, ada, runner):
    body, named = '{"order": "Größe 7"}', {"request_id": "a/b ü?%20#"}
    accepted = hook.post(body, **named)
    assert (accepted.status, accepted.body["state"]) == (202, "queued")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(hook.get, accepted.headers["location"], wait_seconds=30)
        run = runner.start()
        run.append({"role": "assistant", "text": "Sent"})
        run.finish()

    assert run.prompt == [body]
    assert (waiting.result().status, waiting.result().body["text"]) == (200, "Sent")
    assert hook.post(body, **named).body == waiting.result().body
    [received] = ada.events(run.session, types=["session.request_received"])
    assert received.actor == "channel:webhook"


def test_an_idempotency_key_is_the_request_id_within_its_channel(hook, ada, service):
    first = hook.post("Hi", {"Idempotency-Key": "r"})
    assert hook.post("Hi", request_id="r").body == first.body
    assert hook.post("Other", request_id="r").body["code"] == "idempotency_conflict"
    assert ada.send_message(service, "Hi", request_id="r").session_id != first.body["session_id"]


def test_a_session_key_is_scoped_to_its_channel(hook, ada, service):
    ada.update_service(service, routing="session_key")
    assert hook.post("Hi").body["details"] == {"field": "session_key"}
    ids = [hook.post("Hi", session_key="k").body["session_id"] for _ in range(2)]
    assert ids[0] == ids[1] != ada.send_message(service, "Hi", session_key="k").session_id


def test_a_secret_stops_working_at_once_on_every_gateway(site, hook, ada, service):
    where = hook.post("Hi").headers["location"]
    missing = Hook(hook.address, "no-such-service", hook.secret).post("Hi")
    assert (missing.status, missing.headers["content-type"]) == (401, "application/problem+json")
    with Client(site.first.grpc, hook.secret) as book, refused("unauthenticated"):
        book.identity()

    rotated = Hook(hook.address, service, ada.rotate_secret(service))

    assert hook.post("Hi").body == hook.get(where).body == missing.body
    assert rotated.get(where).status == 202
    ada.close_webhook(service)
    assert rotated.post("Hi").status == Hook(hook.address, service, "").post("Hi").status == 401


@pytest.mark.parametrize(
    ("body", "query", "status", "why"),
    [
        (b"x" * (limits.MESSAGE_BYTES.value + 1), {}, 413, "message_bytes"),
        ([b"x" * 1024] * 65, {}, 413, "message_bytes"),
        (b"\xff\xfeH\0", {}, 400, "not UTF-8"),
        (b" ", {}, 400, "text: it cannot be empty"),
        (b"Hi", {"wait_seconds": "soon"}, 400, "wait_seconds"),
        (b"Hi", {"request_id": "a\r\nX: 1"}, 400, "one line"),
        (b"Hi", {"sessionkey": "k"}, 400, "takes only"),
    ],
    ids=["large", "chunked", "utf-16", "blank", "bad wait", "two lines", "misspelt"],
)
def test_a_bad_call_is_refused_with_its_cause(hook, ada, service, body, query, status, why):
    answer = hook.post(body, **query)
    assert (answer.status, why in answer.body["detail"]) == (status, True)
    assert list(ada.sessions(service_id=service)) == []
