"""The Converse stream, from a plain gRPC channel."""

from queue import SimpleQueue

import grpc
import pytest

from minutebook.wire.protobuf import message_class
from tests.api.calls import texts
from tests.domain.running import ask
from tests.runs.playing import ending

Request, Response = message_class("ConverseRequest"), message_class("ConverseResponse")


class Conversation:
    def __init__(self, channel, book):
        self._requests, self.types = SimpleQueue(), []
        converse = channel.stream_stream(
            "/minutebook.v1.RunService/Converse", Request.SerializeToString, Response.FromString
        )
        metadata = [("authorization", f"Bearer {book.issued.secret}")]
        self.call = converse(iter(self._requests.get, None), metadata=metadata, timeout=60)

    def send(self, **request):
        """The receipt or the error. Events that come first are noted."""
        self._requests.put(Request(**request))
        return self._read()

    def stop_sending(self):
        self._requests.put(None)

    def until_its_end(self):
        assert self._read() is None
        return self.types

    def _read(self):
        for response in self.call:
            if (kind := response.WhichOneof("response")) != "events":
                return getattr(response, kind)
            self.types += [it.event.type for it in response.events.frames if it.HasField("event")]
        return None


@pytest.fixture
def converse(site, exits):
    channel = exits.enter_context(grpc.insecure_channel(site.first.grpc))

    def begin(book):
        conversation = Conversation(channel, book)
        exits.callback(conversation.stop_sending)
        return conversation

    return begin


def test_one_stream_carries_a_prompt_its_controls_and_its_events(converse, ada, session, runner):
    talk = converse(ada)
    receipt = talk.send(prompt={"session_id": session, "text": "Tidy up"})
    (run := runner.start()).append(ask())
    assert receipt.run_id == run.id

    assert talk.send(answer={"interaction_id": "q", "verdict": "deny"}).state == "running"
    talk.send(configure={"choices": {"mode": "plan"}})
    talk.send(retract_steer={"steer_id": talk.send(steer={"text": "Oops"}).steer_id})
    talk.send(steer={"text": "Also"})
    assert (run.poll().mode, run.rulings()) == ("plan", [("q", "deny", "person")])
    talk.stop_sending()
    assert (run.finish(), run.finish()) == (["Also"], [])

    assert talk.until_its_end() == [event.type for event in ada.events(session)][1:]
    assert talk.call.code() == grpc.StatusCode.OK


def test_a_refused_control_leaves_the_stream_open(converse, ada, session):
    talk = converse(ada)
    talk.send(prompt={"session_id": session, "text": "Tidy up"})
    for code, request in [
        ("invalid_argument", {}),
        ("invalid_argument", {"prompt": {"session_id": session, "text": "Another"}}),
        ("invalid_argument", {"cancel": {"session_id": "another"}}),
        ("invalid_argument", {"answer": {"interaction_id": "q", "verdict": "maybe"}}),
        ("interaction_not_open", {"answer": {"interaction_id": "q", "verdict": "deny"}}),
        ("stale_run_control", {"cancel": {"run_id": "run-0"}}),
    ]:
        assert talk.send(**request).code == code
    assert ada.get_session(session).state == "queued"


@pytest.mark.parametrize("control", ["cancel", "close"])
def test_the_control_that_ends_the_run_gets_its_receipt(control, converse, ada, session):
    for _ in range(3):
        talk = converse(ada)
        talk.send(prompt={"session_id": session, "text": "Never mind"})
        assert talk.send(**{control: {}}).state == "cancelled"
        assert "session.run_ended" in talk.until_its_end()


def test_dropping_the_stream_does_not_end_the_run(converse, ada, session, runner):
    talk = converse(ada)
    talk.send(prompt={"session_id": session, "text": "Tidy up"})
    run = runner.start()
    talk.send(steer={"text": "Also"})
    assert talk.call.cancel()

    assert run.poll().stop is None
    assert (run.finish(), run.finish()) == (["Also"], [])
    assert (ending(ada, session)[0], texts(ada, session)) == ("completed", ["Tidy up", "Also"])


def test_the_stream_ends_when_its_session_is_deleted(converse, ada, session):
    talk = converse(ada)
    talk.send(prompt={"session_id": session, "text": "Tidy up"})
    ada.delete_session(session)
    assert "session.run_ended" in talk.until_its_end()


def test_a_refused_prompt_ends_the_stream_with_its_status(converse, tenant, ada, session):
    for book, request, status in [
        (ada, {"cancel": {"session_id": session}}, grpc.StatusCode.INVALID_ARGUMENT),
        (
            tenant.client("mallory"),
            {"prompt": {"session_id": session, "text": "Go"}},
            grpc.StatusCode.NOT_FOUND,
        ),
    ]:
        with pytest.raises(grpc.RpcError) as failure:
            converse(book).send(**request)
        assert failure.value.code() == status
