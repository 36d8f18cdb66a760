import pytest

from minutebook.domain import limits
from minutebook.domain.counting.counts import Counts
from minutebook.domain.counting.identities import Countable, Identity
from minutebook.domain.counting.tally import Tally
from minutebook.domain.events import Claim
from minutebook.domain.messages import Usage
from minutebook.domain.session import events as e
from tests.domain.rules import digest, given, prompt, prompted
from tests.projections.entries import chunk, end

RUNNING = e.RunStarted(run_id="r")
FILE = {"name": "a.jsonl"}
IN_FILE = e.SourceRange(id=digest("source", "a.jsonl"), generation=1, start=0, end=0)
RESPONSE = digest("response", "resp-1")


def usage(**tokens):
    return {"type": "usage", "response_id": "resp-1", "usage": tokens}


def mark(**source):
    return {"type": "source_mark", "sha256": "0" * 64, "source": FILE | source}


def test_each_message_of_a_batch_follows_the_one_before():
    (
        given(prompted("a"))
        .when_appending(prompt(id="b"), prompt())
        .then(prompted("b", parent_id="a"), prompted("s-4", parent_id="b"))
    )


@pytest.mark.parametrize(("named", "parent"), [("a", "a"), ("", None)])
def test_a_parent_that_is_not_the_tip_rewinds_first(named, parent):
    (
        given(prompted("a"), prompted("b", parent_id="a"))
        .when_appending(prompt(id="c", parent_id=named))
        .then(e.Rewound(to=parent), prompted("c", parent_id=parent))
    )


def test_a_rewind_to_the_tip_records_nothing():
    given(prompted("a")).when_appending({"type": "rewind", "to": "a"}).then()


@pytest.mark.parametrize(
    "entry",
    [
        prompt(parent_id="x"),
        {"type": "rewind", "to": "x"},
        {"type": "compaction", "keep_from": "x"},
    ],
)
def test_a_live_entry_cannot_name_an_unknown_message(entry):
    given(prompted("a")).when_appending(entry).then_refused("message_not_found")


def test_a_message_id_is_used_once():
    given().when_appending(prompt(id="a"), prompt(id="a")).then_refused("message_exists")
    (
        given(prompted("a"))
        .when_appending(prompt(id="a"), claimed={Claim("s", "a")})
        .then_refused("message_exists")
    )


def test_a_caller_cannot_choose_an_id_that_the_server_might_mint():
    given().when_appending(prompt(id="s-3")).then_refused("message_exists")


def test_a_result_takes_its_tool_from_the_open_call():
    called = e.MessageAppended(
        message_id="a", role="assistant", calls=[e.ToolCall(id="c", tool="bash")]
    )
    failure = {"type": "tool_result", "call_id": "c", "failed": True}
    (
        given(called)
        .when_appending({"type": "message", "id": "b", "role": "tool", "parts": [failure]})
        .then(
            e.MessageAppended(
                message_id="b",
                parent_id="a",
                role="tool",
                only_tools=True,
                results=[e.ToolResult(id="c", tool="bash", failed=True)],
            )
        )
    )


def test_a_session_remembers_only_its_newest_open_calls():
    calls = [e.ToolCall(id=f"c{number}") for number in range(limits.OPEN_CALLS.value + 1)]
    session = given(e.MessageAppended(message_id="a", role="assistant", calls=calls)).session
    assert list(session.open_calls) == [call.id for call in calls[1:]]


@pytest.mark.parametrize("copy", [{"inherited": True}, {"visibility": "context"}])
def test_a_copy_becomes_the_tip_and_is_not_counted(copy):
    session = given(prompted("a"), prompted("b", **copy)).session
    assert (session.tip, session.message_count) == ("b", 1)


def test_streamed_output_starts_continues_and_closes_one_message():
    (
        given()
        .when_appending(chunk("Hé"), chunk("llo"), end())
        .then(
            e.OutputStarted(message_id="out", size=3),
            e.OutputContinued(message_id="out", started=2, size=3),
            e.OutputClosed(message_id="out", started=2),
        )
    )


def test_closed_output_is_neither_closed_again_nor_continued():
    closed = given(e.OutputStarted(message_id="out"), e.OutputClosed(message_id="out", started=2))
    closed.when_appending(end()).then_refused("output_not_open")
    closed.when_appending(chunk("Hi"), claimed={Claim("s", "out")}).then_refused("message_exists")


def test_streamed_output_is_bounded_in_size_and_in_number():
    nearly_full = given(e.OutputStarted(message_id="out", size=limits.OUTPUT_BYTES.value - 1))
    nearly_full.when_appending(chunk("x")).then(
        e.OutputContinued(message_id="out", started=2, size=1)
    )
    nearly_full.when_appending(chunk("xx")).then_refused("limit_exceeded")

    crowded = given(
        *(e.OutputStarted(message_id=f"o{n}") for n in range(limits.OPEN_OUTPUTS.value))
    )
    crowded.when_appending(chunk("Hi")).then_refused("limit_exceeded")


def test_a_second_report_corrects_only_the_fields_that_it_gives():
    first = Usage(input_tokens=100, output_tokens=1)
    second = Usage(input_tokens=100, output_tokens=40)
    outcome = given().when_appending(
        usage(input_tokens=100, output_tokens=1), usage(output_tokens=40), usage(output_tokens=40)
    )
    outcome.then(
        e.UsageRecorded(usage=first, response=RESPONSE),
        e.UsageCorrected(usage=second, previous=first, response=RESPONSE),
    )
    assert outcome.afterwards().session.usage == second


def test_a_response_that_another_session_claimed_is_inherited_and_adds_nothing():
    spent = Usage(input_tokens=100)
    counts = Counts({"t": Tally("t", shares={"other": spent})}, own_sessions={"other"})
    outcome = given().when_appending(
        usage(input_tokens=100), identities={0: Identity({0: Countable("t")})}, counts=counts
    )
    outcome.then(e.UsageRecorded(usage=spent, response=RESPONSE, inherited=True, tally="t"))
    assert outcome.afterwards().session.usage == Usage()


def test_a_run_that_has_ended_does_not_end_the_session():
    (
        given(RUNNING, e.RunEnded(run_id="r", outcome="failed"))
        .when_appending({"type": "run_start"})
        .then(e.RunStarted(run_id="run-s-4"))
    )


def test_ending_a_run_closes_its_output():
    (
        given(RUNNING, e.OutputStarted(message_id="out"))
        .when_appending({"type": "run_end", "outcome": "failed", "stop_reason": "error"})
        .then(
            e.OutputClosed(message_id="out", started=3, stop_reason="error"),
            e.RunEnded(run_id="r", outcome="failed", stop_reason="error"),
        )
    )


def test_a_runs_events_carry_its_id_from_start_to_end():
    entries = [prompt(), {"type": "run_start"}, prompt(), {"type": "run_end"}, prompt()]
    run_ids = [change.run_id for change in given().when_appending(*entries).changes()]
    assert run_ids == [None, "run-s-3", "run-s-3", "run-s-3", None]


def test_a_subagent_link_needs_a_child():
    given().when_appending({"type": "subagent", "call_id": "c"}).then_refused("invalid_argument")


def test_an_imported_run_supersedes_one_that_never_ended():
    (
        given(RUNNING)
        .when_appending({"type": "run_start", "source": FILE})
        .then(
            e.RunEnded(run_id="r", outcome="cancelled", stop_reason="superseded"),
            e.RunStarted(run_id="run-s-4", source=IN_FILE),
        )
    )


def test_an_imported_entry_that_changes_nothing_still_keeps_its_bytes():
    outcome = given().when_appending(
        {"type": "run_end", "source": FILE, "original": {"data": b"x"}}
    )
    outcome.then(e.HarnessEventRecorded(name="unchanged", source=IN_FILE))
    assert outcome.changes()[0].content.original.data == b"x"


def test_a_record_seen_before_adds_its_bytes_and_no_message():
    record = prompt(source=FILE | {"record_id": "u-1"}, original={"data": b"line"})
    first, second = given().when_appending(record, record).changes()
    assert (first.facts.type, second.facts.name) == ("session.message_appended", "duplicate")
    assert second.content.original.data == b"line"


def test_an_import_goes_on_where_it_stopped_or_starts_the_next_generation():
    imported = given().when_appending(mark(end=10)).afterwards()
    for generation, start in [(1, 10), (2, 0)]:
        place = {"generation": generation, "start": start, "end": 20}
        advanced = e.SourceAdvanced(source=IN_FILE.model_copy(update=place))
        imported.when_appending(mark(**place)).then(advanced)
    for generation, start in [(1, 0), (1, 11), (2, 10), (3, 0)]:
        place = {"generation": generation, "start": start, "end": 20}
        imported.when_appending(mark(**place)).then_refused("source_conflict")
