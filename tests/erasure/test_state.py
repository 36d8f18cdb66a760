"""A framework's state: what it commits with, and what takes it away."""

from minutebook.domain.messages import Original
from tests.api.calls import refused, texts
from tests.importers.desk import Desk
from tests.importers.records import chat, jsonl
from tests.importers.records import user as record
from tests.projections.entries import session_with, user

LONG = b"marmot " * 40_000


def state(data, **about):
    return {"type": "state", "namespace": "mine", "original": {"data": data}, **about}


def kept(book, session_id):
    events = book.events(session_id, types=["session.state_recorded"])
    return [event.original for event in events]


def test_state_is_in_no_view_and_a_messages_original_comes_only_when_asked_for(book):
    session = session_with(book, state(b"marmot"), user("Hello") | {"original": {"data": LONG}})

    assert (texts(book, session), list(book.search("marmot"))) == (["Hello"], [])
    assert [it.original for it in book.transcript(session)] == [None]
    assert [it.original.data for it in book.transcript(session, originals=True)] == [LONG]


def test_redacting_a_message_takes_the_state_that_it_repeats_and_every_summary(book):
    states = [
        state(b"a", tags=["x", "a"]),
        state(b"b", tags=["b"]),
        state(b"c"),
        state(b"d", summary=True),
    ]
    session = session_with(book, user("marmot") | {"repeats": ["a"]}, *states)

    book.redact(session, 2)

    assert kept(book, session) == [None, b"b", b"c", None]


def test_shared_state_commits_with_its_append_or_not_at_all(book):
    shared, session = book.create_session(kind="state").id, book.create_session().id
    entries = [user("Hello"), state(b"one", shared_id=shared), state(LONG, shared_id=shared)]

    with refused("version_conflict"):
        book.append(session, entries, expected_version=7)
    with refused("message_not_found"):
        book.append(session, [*entries, {"type": "rewind", "to": "nowhere"}])
    assert kept(book, shared) == []

    for _ in range(2):
        receipt = book.append(session, entries, idempotency_key="once")
        assert (receipt.session_id, receipt.version) == (session, 2)
    *_, small, large = book.events(shared)
    original = Original(data=large.original, **large.content["original"])
    assert (small.version, small.original) == (2, b"one")
    assert book.original_bytes(shared, original) == LONG


def test_state_is_shared_only_with_a_session_of_that_kind_and_beside_something_else(book):
    shared, session, other = (book.create_session(kind=it).id for it in ("state", "main", "main"))

    with refused("invalid_argument"):
        book.append(session, [user("Hello"), state(b"one", shared_id=other)])
    with refused("invalid_argument"):
        book.append(session, state(b"one", shared_id=shared))
    assert [row.version for row in book.sessions()] == [1, 1, 1]


def test_state_is_not_shared_with_another_owner(tenant):
    ada, bo = tenant.client("ada"), tenant.client("bo")
    hers = ada.create_session(kind="state").id

    with refused("session_not_found"):
        bo.append(bo.create_session().id, [user("Hello"), state(b"one", shared_id=hers)])
    assert kept(ada, hers) == []


def test_the_key_of_erased_state_can_be_used_again_once_it_is_deleted(book):
    first = book.create_session(key="ada", kind="state").id
    book.erase_session(first)
    book.delete_session(first)

    assert book.create_session(key="ada", kind="state").id != first


def test_redacting_a_message_takes_its_inherited_copies_and_no_other_equal_one(book):
    said = user("marmot")
    session = session_with(book, said, said | {"inherited": True}, said)

    book.redact(session, 2)

    assert texts(book, session) == ["", "", "marmot"]


def test_a_redacted_prompt_goes_with_its_echoes_and_no_import_brings_either_back(book, tmp_path):
    desk, prompt = Desk(book, tmp_path), "The marmot\nkey. " * 30
    queued = {"type": "queue-operation", "operation": "enqueue", "content": prompt}
    last = {"type": "last-prompt", "sessionId": "s", "lastPrompt": prompt.replace("\n", " ")[:200]}
    records = [queued, *chat(prompt, "Noted"), last, queued | {"content": "Another"}]
    report = desk.load(*records)

    book.redact(report.session_id, desk.messages(report)[0].version)
    assert desk.original(report) == jsonl(records[2], records[4])
    assert desk.load(last, *records).status == "rewritten"

    assert "marmot" not in repr(list(book.events(report.session_id)))
    assert desk.texts(report) == ["Noted"]


def test_a_short_message_goes_with_the_copy_that_has_a_reminder_added(book, tmp_path):
    def request(content):
        return {"type": "api-request-blob", "message": {"role": "user", "content": content}}

    def results(text):
        return [{"type": "tool_result", "tool_use_id": "c", "content": text}]

    reminder, desk = "\n\n<system-reminder>Be brief.</system-reminder>", Desk(book, tmp_path)
    copies = request(f"The marmot{reminder}"), request(results(f"marmot{reminder}{reminder}"))
    said = record("u", None, "The marmot"), record("t", "u", results(f"marmot{reminder}"))
    report = desk.load(*said, *copies, other := request(f"Another{reminder}"))

    for message in desk.messages(report):
        book.redact(report.session_id, message.version)

    assert desk.original(report) == jsonl(other)
    assert desk.load(*copies, *said, other).status == "rewritten"
    assert "marmot" not in repr(list(book.events(report.session_id)))
