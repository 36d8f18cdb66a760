import pytest

from tests.debugging.test_comparing import recorded, turn
from tests.schedules.conftest import listed, on_both_stores, refused


async def played(office):
    """The prompts of each run, until there is none."""
    prompts = []
    while run := await office.claim():
        whole = await office.book.whole_messages(run.session.id, run.prompt)
        prompts.append([message.text for message in whole])
        await office.answer("Again", run=run)
    return prompts


@on_both_stores
async def test_a_replay_sends_each_later_prompt_in_a_run_of_its_own(office):
    large = "x" * 2_000_000
    source = await recorded(office, turn("one"), turn(large), turn("three"))
    before = await listed(office.book.events(source))
    first_end = next(it.version for it in before if it.type == "session.run_ended")

    row = await office.book.replay(source, first_end, harness="h")

    assert (row.kind, row.parent_id, row.forked_at_version) == ("replay", source, first_end)
    assert (row.choices.mode, row.replay_left) == ("plan", 1)
    assert await played(office) == [[large], ["three"]]
    assert await listed(office.book.events(source)) == before
    assert [it.turn for it in (await office.book.diff_sessions(source, row.id)).turns] == [2, 3]


@pytest.mark.parametrize(
    ("version", "forked_at", "sent"),
    [
        (1, 1, ["new", "two"]),
        (3, 2, ["new", "two"]),
        (5, 2, ["new", "two"]),
        (9, 2, ["new", "two"]),
        (11, 11, ["new"]),
        (21, 21, ["new"]),
    ],
)
async def test_a_turn_is_never_cut_and_a_prompt_replaces_the_first(
    office, version, forked_at, sent
):
    source = await recorded(office, turn("one"), turn("two"))
    row = await office.book.replay(source, version, prompt="new", harness="h")
    assert (row.forked_at_version, await played(office)) == (forked_at, [[it] for it in sent])


GO, START = {"role": "user", "text": "Go"}, {"type": "run_start"}
ASK = {"type": "ask", "id": "q", "text": "rm -r"}
CHUNK = {"type": "output_chunk", "message_id": "m", "text": "And"}


@pytest.mark.parametrize(
    "entries",
    [
        [START, GO, {"role": "assistant", "text": "May I?"}, ASK],
        [START, GO, CHUNK, ASK, {"type": "ask_end", "id": "q", "verdict": "deny"}],
        [START, GO, {"type": "run_end", "outcome": "failed"}],
        [START, GO, CHUNK, {"type": "run_end", "outcome": "cancelled"}],
        [GO, CHUNK, CHUNK],
    ],
    ids=["an ask", "a denial", "a failure", "a cancellation", "mid-stream"],
)
async def test_a_turn_that_went_no_further_is_sent_again_from_any_of_its_versions(office, entries):
    source = await recorded(office, entries)
    [prompt, *_] = await listed(office.book.transcript(source))
    for version in range(prompt.version, (await office.book.get_session(source)).version + 1):
        row = await office.book.replay(source, version, harness="h")
        assert (row.forked_at_version, await played(office)) == (prompt.version - 1, [["Go"]])


async def test_what_a_harness_adds_after_a_turn_does_not_prolong_it(office):
    source = await recorded(office, turn("one"), [GO | {"injected": True}], turn("two"))
    assert (await office.book.replay(source, 11, harness="h")).forked_at_version == 11


async def test_a_version_on_an_abandoned_branch_is_refused(office):
    source = await recorded(office, turn("one"), turn("left"))
    answer = (await listed(office.book.transcript(source)))[3]
    await office.book.append(source, [{"type": "rewind", "to": answer.id}, *turn("kept")])

    with refused("invalid_argument", "abandoned"):
        await office.book.replay(source, 15, harness="h")
    for version in 11, 22:
        await office.book.replay(source, version, harness="h")
        assert await played(office) == [["kept"]]


async def test_a_replay_has_the_title_that_its_source_got_later(office):
    source = await recorded(office, turn(), [{"type": "title", "text": "Refunds"}])
    assert (await office.book.replay(source, harness="h")).title == "Refunds"


async def test_with_nothing_to_send_no_session_is_made(office):
    source = await recorded(office, turn())
    with refused("invalid_argument", "No prompt is recorded"):
        await office.book.replay(source, 11, harness="h")
    assert len(await listed(office.book.sessions())) == 1


async def test_it_reuses_no_approval_and_is_told_what_its_source_was(office):
    promoted, source = await office.learn(), (await office.book.create_session()).id

    async def asks():
        run = await office.claim()
        ask = {"type": "ask", "id": "q", "text": "rm -r"}
        await office.admin.append(run.session.id, ask, lease=run.lease)
        return run, await listed(office.book.interactions(run.session.id))

    await office.book.prompt(source, "Go", harness="h", mode="accept_edits")
    run, [asked] = await asks()
    await office.book.answer(asked, "allow_always")
    await office.answer("Done", run=run)
    await office.decide(promoted, "undo")
    await office.book.prompt(source, "More")
    await office.answer("Done")

    row = await office.book.replay(
        source, (await listed(office.book.transcript(source)))[2].version
    )

    run, waiting = await asks()
    assert (run.choices.mode, len(waiting)) == ("plan", 1)
    assert [it.value for it in (await office.book.briefing(row.id)).revisions] == ["Friday"]


async def test_a_failure_stops_it_and_erasure_reaches_the_prompts_that_it_copied(office):
    source = await recorded(office, turn("walnut"), turn("pecan"), turn("three"), turn("four"))
    row = await office.book.replay(source, harness="h")
    prompts = {it.text: it.version async for it in office.book.transcript(source)}
    await office.book.redact(source, prompts["pecan"])
    await office.answer("Again")
    assert (await office.answer("Oh", "failed")).prompt[0].text == "three"
    assert await played(office) == []
    await office.book.redact(source, prompts["walnut"])
    assert "walnut" not in office.stored_words()
    assert (await office.book.get_session(row.id)).replay_left == 0
