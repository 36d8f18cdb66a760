"""An inline subagent's lines are stored in its parent, and go when the subagent's messages do."""

import pytest

from minutebook.commands.privacy import inline_originals
from minutebook.formats import file_reader
from tests.importers.desk import Desk
from tests.importers.records import assistant, tool_use, user

OPENING = [
    user("u", None, "Hello"),
    assistant("a", "u", tool_use("c1", "Task", prompt="Look")),
    user("s1", None, "beaver", isSidechain=True),
    assistant("s2", "s1", "marmot", isSidechain=True),
    assistant("s3", "s2", "weasel", isSidechain=True),
]


@pytest.fixture
def desk(book, tmp_path):
    return Desk(book, tmp_path)


def load(desk, last, *more):
    return desk.load(*OPENING, user(last, "a", last), *more)


def subagent(desk, report):
    [child] = desk.book.sessions(parent_id=report.session_id)
    return child.id, {it.text: it.version for it in desk.book.transcript(child.id)}


def kept(desk, report):
    """The words that are anywhere in the parent, in any generation of its file."""
    stored = repr([*desk.book.events(report.session_id)]) + desk.original(report).decode()
    return {word for word in ("Hello", "beaver", "marmot", "weasel", "otter") if word in stored}


@pytest.mark.parametrize("word", ["beaver", "marmot"], ids=["first", "later"])
@pytest.mark.parametrize("has_echoes", [True, False], ids=["now", "earlier release"])
def test_a_redacted_message_goes_from_the_parent_and_stays_gone(
    desk, monkeypatch, word, has_echoes
):
    with monkeypatch.context() as earlier:
        if not has_echoes:
            earlier.setattr(file_reader, "echo_of", lambda _: "")
        report = load(desk, "one")
        assert load(desk, "two", OPENING[3]).status == "rewritten"
    child_id, versions = subagent(desk, report)

    desk.book.redact(child_id, versions[word])

    others = {"Hello", "beaver", "marmot", "weasel"} - {word}
    assert kept(desk, report) == others
    assert load(desk, "three").status == "rewritten"
    assert kept(desk, report) == others
    assert word not in repr([*desk.book.events(child_id)])


def test_an_erased_subagent_goes_from_the_parent_which_goes_on_without_it(desk):
    report = load(desk, "one")

    desk.book.erase_session(subagent(desk, report)[0])

    assert kept(desk, report) == {"Hello"}
    more = assistant("s4", "s3", "otter", isSidechain=True), user("two", "one", "two")
    assert load(desk, "one", *more).status == "updated"
    assert load(desk, "three", *more[:1]).status == "rewritten"
    assert kept(desk, report) == {"Hello"}
    assert desk.texts(report) == ["Hello", "one", "two", "three"]


def test_a_subagent_with_a_file_of_its_own_leaves_its_parents_file_alone(desk):
    parent = desk.load(user("u", None, "Hello"), name="a/same.jsonl")
    line = user("c", None, "marmot", isSidechain=True, agentId="a1")
    child = desk.load(line, name="b/same.jsonl")

    desk.book.erase_session(child.session_id)

    assert desk.original(parent) == parent.path.read_bytes()


@pytest.mark.parametrize("whole", [False, True], ids=["redacted", "erased"])
def test_asking_again_removes_the_lines_that_an_earlier_release_left(desk, monkeypatch, whole):
    report = load(desk, "one")
    child_id, versions = subagent(desk, report)

    def remove():
        desk.book.erase_session(child_id) if whole else desk.book.redact(
            child_id, versions["marmot"]
        )

    with monkeypatch.context() as earlier:
        earlier.setattr(inline_originals, "shares", lambda *_: [])
        remove()
    assert "marmot" in kept(desk, report)
    remove()

    assert "marmot" not in kept(desk, report)


def test_an_erased_subagents_other_lines_go_too(desk):
    note = {"type": "system", "uuid": "n", "parentUuid": "s3", "isSidechain": True}
    report = load(desk, "one", note | {"content": "otter"})

    desk.book.erase_session(subagent(desk, report)[0])

    assert kept(desk, report) == {"Hello"}
    assert load(desk, "two", note | {"content": "otter"}).status == "rewritten"
    assert kept(desk, report) == {"Hello"}


def test_a_copilot_subagent_is_titled_after_its_task_and_erased_with_all_its_events(desk):
    def event(kind, agent=None, **data):
        return {"type": kind, "id": f"{kind} {agent}", "data": data, "agentId": agent}

    task = {"toolCallId": "c1", "name": "task", "arguments": {"description": "Count words"}}
    report = desk.load(
        event("session.start", sessionId="one"),
        event("assistant.message", content="Hello", toolRequests=[task]),
        event("subagent.started", "c1", toolCallId="c1", agentDisplayName="Task Agent"),
        event("assistant.intent", "c1", intent="beaver"),
        event("assistant.message", "c1", content="marmot"),
        event("hook.end", "c1", output="otter"),
    )
    child = desk.book.get_session(subagent(desk, report)[0])
    assert child.title == "Count words"

    desk.book.erase_session(child.id)

    assert kept(desk, report) == {"Hello"}
