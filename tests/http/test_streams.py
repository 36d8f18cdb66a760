from contextlib import closing
from itertools import islice, takewhile
from typing import get_args

from minutebook.api.events import Frame, Phase
from tests.http.web import Web, code, events


def frames(response):
    return (it for it in events(response) if not it.comment)


def replayed(stream):
    return list(takewhile(lambda it: it.json()["event"], stream))


def say(api, session, text):
    api.post(f"{session}/events", json={"entries": [{"role": "user", "text": text}]})


def test_grpc_and_sse_deliver_the_same_frames(rig, api, session):
    say(api, session, "Before\n\ndata: forged\r\n\u2028")
    with (
        api.get(f"{session}/watch", stream=True) as response,
        closing(rig.book.watch(id_ := session.rpartition("/")[2])) as watch,
    ):
        by_sse, by_grpc = frames(response), iter(watch)
        pairs = list(islice(zip(by_sse, by_grpc, strict=False), 3))
        rig.answer_to(rig.start("Hello", id_, harness="it"))
        rig.book.delete_session(id_)
        pairs += zip(by_sse, by_grpc, strict=True)
    assert [Frame.model_validate_json(it.data) for it, _ in pairs] == [it for _, it in pairs]
    assert [it.id for it, _ in pairs] == [it.cursor for _, it in pairs]
    assert {it.phase for _, it in pairs} == set(get_args(Phase))
    assert pairs[-1][1].event.type == "session.deleted"


def test_last_event_id_resumes_and_comes_before_the_query(api, session):
    say(api, session, "Seen")
    with api.get(f"{session}/watch", stream=True) as response:
        first, seen = replayed(frames(response))
    say(api, session, "Missed")
    resumed = {"headers": {"Last-Event-ID": seen.id}, "params": {"after": first.id}}
    with api.get(f"{session}/watch", stream=True, **resumed) as response:
        [missed] = replayed(frames(response))
    assert "Missed" in missed.data


def test_a_refusal_before_the_first_frame_has_its_status(api, session):
    response = api.get(f"{session}/watch", headers={"Last-Event-ID": "nonsense"})
    assert (response.status_code, "cursor" in code(response)) == (400, True)


def test_a_quiet_stream_has_heartbeats(api, session):
    with api.get(f"{session}/watch", stream=True) as response:
        assert "heartbeat" in (it.comment for it in islice(events(response), 4))


def test_a_prompt_streams_its_run_through_an_approval(api, session):
    asked = {"text": "touch it", "choices": {"harness": "it"}}
    streamed = {"Accept": "text/event-stream"}
    with api.post(f"{session}/prompt", json=asked, headers=streamed, stream=True) as response:
        receipt, types = next(stream := frames(response)), []
        for event in filter(None, (it.json()["event"] for it in stream)):
            types.append(event["type"])
            if event["type"] == "session.interaction_opened":
                answer = {"interaction_id": event["facts"]["interaction_id"]}
                assert api.post(f"{session}/approve", json=answer | {"verdict": "allow_once"}).ok
    assert (receipt.event, types[-1]) == ("receipt", "session.run_ended")
    assert api.get(session).json()["session"]["state"] == "completed"


def test_a_run_is_cancelled(rig, api, session):
    run = rig.start("ramble", session.rpartition("/")[2], harness="it")
    rig.until(run, "output_started")
    assert api.post(f"{session}/cancel", json={"run_id": run.run_id}).ok
    assert rig.ending(run)[0] == "cancelled"


def test_revoking_a_token_ends_its_stream(rig):
    issued = rig.book.create_token("watcher")
    with Web(rig.server, issued.secret).get("/v1/watch", stream=True) as response:
        next(stream := frames(response))
        rig.book.revoke_token(issued.token.id)
        *_, last = stream
    assert (last.event, last.json()["code"]) == ("problem", "unauthenticated")


def test_a_shutdown_tells_a_stream_to_resume(server):
    with Web(server, server.token).get("/v1/watch", stream=True) as response:
        next(stream := frames(response))
        assert server.stop() == 0
        *_, last = stream
    assert (last.event, last.json()["code"]) == ("problem", "unavailable")
