import base64
import hashlib
import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from minutebook import Client
from minutebook.client.consumer import Consumer
from minutebook.domain.event_types import EVENT_TYPES
from minutebook.gateways.console import sign_in_links
from minutebook.store.owner_directory import caller_for
from tests.api.calls import refused
from tests.console.conftest import Browser
from tests.processes import COMMAND, Server, wait_until

ROOT = Path(__file__).parents[2]
SCHEMAS = [json.loads(path.read_text()) for path in (ROOT / "docs/schemas").glob("*.json")]
REGISTRY = Registry().with_resources((it["$id"], Resource.from_contents(it)) for it in SCHEMAS)
PAGE = (ROOT / "docs/developers/stream.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def problems(urn, value):
    validator = Draft202012Validator({"$ref": urn}, registry=REGISTRY)
    return [error.message for error in validator.iter_errors(value)]


def record_a_run(book):
    session = book.create_session().id
    book.configure_session(session, harness="echo")
    book.prompt(session, "Tidy up")
    lease = book.claim_run("runner", ["echo"], lease_seconds=600).lease
    workspace = {"type": "workspace", "branch": "main", "revision": "abc"}
    asking = {"type": "ask", "id": "q", "kind": "question", "text": "Which?"}
    book.append(session, [{"type": "run_start"}, workspace, asking], lease=lease)
    book.answer(next(book.interactions()), "allow_once", answer="That one")
    book.steer(session, "And the tests")
    book.finish_turn(session, lease)
    book.close_session(session)
    book.finish_turn(session, lease)
    book.cancel_run(book.replay(session).id)


def record_memory(book):
    session = book.create_session().id
    book.append(session, {"role": "user", "text": "We ship on Fridays"})
    book.set_review_policy(add_reviewers=[book.identity().principal.id])
    first, overtaken = (book.propose("day", it, evidence=session) for it in ("Friday", "Monday"))
    for proposal, decision, version in (
        (first, "approve", 1),
        (overtaken, "approve", 1),
        (overtaken, "reject", 2),
    ):
        book.decide_proposal(proposal.id, decision, expected_version=version, reason="So it is")
    book.brief_session(session)
    book.archive_memory("day", expected_revision=1, reason="Not now")
    book.roll_back_memory("day", 1, expected_revision=2, reason="Now")
    book.decide_proposal(first.id, "undo", expected_version=2, reason="Never")
    attempt = book.reflect(session, harness="idle")
    book.cancel_run(attempt.session_id)
    wait_until(lambda: book.get_attempt(attempt.id).state == "failed")
    book.retry_attempt(attempt.id, expected_version=2)


def record_a_service(book):
    service = book.create_service("Desk", harness="idle").id
    book.update_service(service, routing="single")
    book.rotate_secret(service)
    book.send_message(service, "First")
    book.close_session(book.send_message(service, "Second").session_id)
    book.delete_service(service)


def record_a_schedule(book):
    """With no runner, its first fire stays queued, so the next slot overlaps."""
    schedule = book.create_schedule("Report", "Write it", cron="0 0 1 1 *", harness="echo").id
    book.pause_schedule(schedule)
    book.resume_schedule(schedule)
    fire = book.fire_schedule(schedule)
    book.update_schedule(schedule, at=datetime.now(UTC) + timedelta(seconds=3))
    return schedule, fire.session_id


def end_the_schedule(book, schedule, fired):
    """Needs a scheduler."""

    def has(kind):
        return book.read_log(types=[f"schedule.{kind}"]).events

    wait_until(lambda: has("skipped"))
    book.cancel_run(fired)
    wait_until(lambda: has("fire_ended"))
    book.delete_schedule(schedule)


def record_every_type(book):
    subprocess.run([*COMMAND, "import", ROOT / "examples/samples"], check=True, capture_output=True)
    session = book.create_session("A title", project="not an identifier").id
    book.append(
        session,
        [
            {"type": "run_start"},
            {"role": "user", "text": "Hello", "id": "first"},
            {"type": "output_chunk", "message_id": "out", "text": "Hi"},
            {"type": "output_chunk", "message_id": "out", "text": " there"},
            {"type": "output_end", "message_id": "out"},
            {"type": "usage", "usage": {"input_tokens": 1}, "response_id": "r"},
            {"type": "plan", "steps": []},
            {"type": "subagent", "child_key": "child"},
            {"type": "harness", "name": "hook"},
            {"type": "state", "namespace": "mine", "original": {"data": b"{}"}},
            {"type": "rewind", "to": "first"},
            {"type": "compaction", "text": "So far"},
            {"type": "run_end"},
        ],
        trace_id="ab" * 16,
    )
    book.append(session, {"type": "usage", "usage": {"input_tokens": 2}, "response_id": "r"})
    book.update_session(session, archived=True)
    book.delete_session(book.clear_session(session).id)
    book.transcript_page(session, export=True)
    book.revoke_token((issued := book.create_token("ada")).token.id)
    book.list_sessions(owner="*")
    book.release_hold(book.place_hold("A matter", session_id=session).id)
    book.redact(book.create_session("A secret").id, 1)
    book.erase_person(book.create_token("bob").token.principal.id)
    book.cancel_cleanup(book.start_cleanup(book.plan_cleanup().plan_token).id)
    record_a_run(book)
    record_memory(book)
    record_a_service(book)
    subprocess.run([*COMMAND, "store", "rotate-key"], check=True, capture_output=True)
    return issued.secret


def test_what_a_relay_publishes_keeps_the_contract(feed, home, monkeypatch):
    revoked = record_every_type(feed.book)
    monkeypatch.setenv("MINUTEBOOK_KAFKA_BOOTSTRAP", feed.settings.kafka_bootstrap)
    monkeypatch.setenv("MINUTEBOOK_KAFKA_TOPIC", feed.topic)
    monkeypatch.setenv("MINUTEBOOK_KAFKA_PARTITIONS", "3")
    feed.settings.topic().ensure()
    caller_for(feed.log, "default", "https://id.example", "an-object-id", sub="a-pairwise-id")
    server = Server(home).start()
    try:
        with server.client() as client:
            end_the_schedule(client, *record_a_schedule(client))
            client.reload()
        (browser := Browser(server)).use_link(
            sign_in_links.signing_in(server.http, server.token, tls=False)
        )
        browser.submit("/sign-out")
        with Client(server.grpc, revoked) as stranger, refused("unauthenticated"):
            stranger.identity()
        with server.client() as client, Consumer("contract-" + feed.topic, client=client) as reader:
            received = []
            wait_until(
                lambda: (
                    received.extend(reader.events(until_caught_up=True))
                    or reader.position == feed.positions()[-1]
                )
            )
        ran = subprocess.run([sys.executable, "-c", "\n".join(EXAMPLES)], capture_output=True)
    finally:
        server.stop()
    documented = {}
    exec(next(example for example in EXAMPLES if "def leaf_hash" in example), documented)

    types = set()
    for record in feed.records():
        headers = {name: text.decode() for name, text in record.headers}
        value = json.loads(record.value)
        types.add(headers["ce_type"])
        assert problems(headers["ce_dataschema"], value) == []
        assert all(f"`{name}`" in PAGE for name in [*headers, *value])
        if record.key:
            assert problems(headers["ce_dataschema"], value | {"facts": []})
            assert headers["ce_id"] == value["leaf_hash"] == documented["leaf_hash"](record.value)
            assert headers["ce_subject"] == value["stream_id"] == record.key.decode()
        if "sealed" in value:
            digest = hashlib.sha256(base64.b64decode(value["sealed"])).hexdigest()
            assert digest == value["content_digest"]
    assert types == {*EVENT_TYPES, "log.watermark"} - {
        "log.restored",
        "log.recovered",
        "content.attested",
    }
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert ran.stdout
    stored = {row.id: feed.log.mapper.to_domain_event(row) for row in feed.rows()}
    assert {event.position: content for event, content in received} == {
        position: feed.log.open(event, original=True) if event.type.startswith("session.") else None
        for position, event in stored.items()
    }
