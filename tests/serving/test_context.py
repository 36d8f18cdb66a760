import pytest

from minutebook.commands.sessions.commands import SessionCommands
from tests.schedules.conftest import listed, on_both_stores, refused
from tests.serving.conftest import briefing, desk


@on_both_stores
async def test_the_context_is_a_seed_turn_and_the_message_follows_as_untrusted(office):
    await office.learn("private", "The owner's own")
    service = await desk(office)
    sent = await office.book.send_message(service.id, "What is the word?")
    instruction, context = (await office.book.briefing(sent.session_id)).texts
    assert instruction == "Be kind"
    assert service.context.chars == len(context.split("\n")[2]) > 0
    assert "walnut" in context

    run = await office.answer("Ready.")
    assert "What is the word?" not in run.prompt[0].text
    assert [(it.text, it.untrusted) for it in office.next] == [("What is the word?", True)]
    assert (await office.book.get_reply(service.id, sent.request_id)).state == "running"
    await office.answer("Walnut.", run=run)

    reply = await office.book.get_reply(service.id, sent.request_id)
    assert (reply.state, reply.text) == ("completed", "Walnut.")
    [row] = await listed(office.book.sessions(service_id=service.id))
    assert (row.kind, row.service_revision, row.title) == ("service", 1, "What is the word?")


async def test_seeding_stores_the_same_bytes_whatever_the_prototypes_length(office):
    async def stored(messages):
        prototype = await office.session("x")
        await office.book.append(prototype, [{"role": "user", "text": "y" * 40}] * messages)
        service = await office.book.create_service(f"s{messages}", context=prototype, harness="h")
        reply = await office.book.send_message(service.id, "Hello")
        rows = office.log.rows.of_stream(reply.session_id, sealed=True)
        digits = len(str(service.context.version))
        return sum(len(row.state) + len(row.sealed or b"") for row in rows) - digits

    assert await stored(1) == await stored(900)


async def test_the_pin_stays_until_it_is_refreshed(office):
    service = await desk(office)
    await office.book.append(service.context.session_id, {"role": "user", "text": "Now pecan"})
    assert "pecan" not in (await briefing(office, service)).context
    refreshed = await office.book.refresh_service(service.id)
    assert refreshed.context.chars > service.context.chars
    assert "pecan" in (await briefing(office, service)).context
    assert (await office.book.refresh_service(service.id)).revision == refreshed.revision == 2


async def test_follow_takes_the_latest_completed_run_at_each_new_session(office):
    service = await desk(office, context={"follow": True})
    prototype = service.context.session_id

    async def run(text, *ending):
        await office.book.append(
            prototype, [{"type": "run_start"}, {"role": "user", "text": text}, *ending]
        )

    await run("pecan", {"type": "run_end"})
    await run("cashew")
    context = (await briefing(office, service)).context
    assert ("pecan" in context, "cashew" in context) == (True, False)
    await office.book.end_run(prototype)
    await run("z" * 100_000, {"type": "run_end"})
    with refused("context_too_large"):
        await briefing(office, service)


async def test_the_full_context_is_what_the_model_saw_and_a_range_is_what_was_asked(office):
    service = await desk(
        office, "one", "two", "three", context={"kind": "range", "first": 3, "version": 3}
    )
    assert (await briefing(office, service)).context.split("\n")[2:-1] == [
        '{"role": "user", "text": "two"}'
    ]
    prototype = service.context.session_id
    await office.book.append(prototype, {"type": "compaction", "text": "Numbers"})
    await office.book.update_service(service.id, context=prototype)
    assert (await briefing(office, service)).context.split("\n")[2:-1] == [
        '{"role": "summary", "text": "Numbers"}'
    ]


@pytest.mark.parametrize("chars", [100_000, 2_000_000])
async def test_a_context_over_the_budget_is_refused_with_the_alternatives(office, chars):
    with refused("context_too_large", "range of its messages or a summary"):
        await desk(office, "x" * chars)
    assert await listed(office.book.services()) == []


async def test_a_summary_is_made_once_by_a_run(office):
    service = await desk(office, "x" * 200_000, context={"kind": "summary"})
    assert service.context.state == "summarising"
    with refused("context_not_ready", "still being made"):
        await briefing(office, service)
    await office.answer("Oh", "failed")
    with refused("context_not_ready", "produced no summary"):
        await briefing(office, service)

    await office.book.refresh_service(service.id)
    await office.answer("Many crosses.")

    context = (await office.book.get_service(service.id)).context
    assert (context.state, context.chars) == ("ready", 13)
    for _ in range(2):
        assert "\nMany crosses.\n" in (await briefing(office, service)).context
    await office.book.erase_session(context.session_id)
    assert "crosses" not in office.stored_words()
    with refused("context_erased"):
        await briefing(office, service)


@on_both_stores
async def test_deleting_the_prototype_leaves_the_service_working(office):
    service = await desk(office)
    await office.book.delete_session(service.context.session_id)
    reply = await office.book.send_message(service.id, "Hello")
    await office.book.delete_service(service.id)
    assert (told := await office.book.briefing(reply.session_id)).instruction == "Be kind"
    assert "walnut" in told.context

    await office.book.delete_session(reply.session_id)
    await SessionCommands(office.log, office.executor).finish_deletes()
    await office.book.delete_service(service.id)
    assert office.stored_words() == ""


@on_both_stores
async def test_erasing_the_prototype_stops_the_service_and_its_sessions(office):
    service = await desk(office, routing="single")
    first, second = [await office.book.send_message(service.id, text) for text in "ab"]
    run = await office.claim()

    erasure = await office.book.erase_session(service.context.session_id)

    assert [(it.stream_id, it.reason) for it in erasure.survivors] == [
        (first.session_id, "own_messages")
    ]
    with refused("context_erased"):
        await office.book.send_message(service.id, "c")
    with refused("lease_lost"):
        await office.answer("walnut", run=run)
    for sent in first, second:
        reply = await office.book.get_reply(service.id, sent.request_id)
        assert (reply.state, reply.stop_reason) == ("cancelled", "context_erased")
    assert (await office.book.get_service(service.id)).context.state == "erased"
    await office.book.update_service(service.id, context=await office.session("pecan"))
    assert (await office.book.send_message(service.id, "c")).session_id != first.session_id


async def test_an_agent_that_heard_what_was_since_redacted_is_not_resumed(office):
    service = await desk(office, "walnut", "pecan", routing="single")

    async def resumes():
        await office.book.send_message(service.id, "Hello")
        run = await office.claim()
        started = {"type": "run_start", "harness_session_id": "own", "context": "handover"}
        await office.admin.append(run.session.id, started, lease=run.lease)
        await office.answer("Yes", run=run)
        if office.next:
            await office.answer("Yes", run=run)
        return bool(run.agent_session_id)

    assert [await resumes(), await resumes()] == [False, True]
    await office.book.redact(service.context.session_id, 3)
    assert not await resumes()
    assert "pecan" not in (await briefing(office, service)).context


async def test_erasing_a_service_removes_its_instruction_unless_a_session_of_it_is_held(office):
    service = await desk(office)
    reply = await office.book.send_message(service.id, "Hello")
    hold = await office.admin.place_hold("A matter", session_id=reply.session_id)
    for erase in (
        office.book.erase_service(service.id),
        office.book.erase_session(service.context.session_id),
    ):
        with refused("on_hold"):
            await erase
    await office.admin.release_hold(hold.id)

    await office.book.erase_service(service.id)

    assert "Be kind" not in office.stored_words()
    assert (await office.book.get_session(reply.session_id)).stop_reason == "context_erased"
    with refused("context_erased"):
        await office.book.briefing(reply.session_id)
    with refused("service_not_found"):
        await office.book.send_message(service.id, "Hello")


@pytest.mark.parametrize("ending", ["delete_service", "erase_service"])
async def test_a_summary_keeps_its_prototype_only_while_it_is_made(office, ending):
    service = await desk(office, context={"kind": "summary"})
    await office.book.delete_session(service.context.session_id)
    assert "walnut" in (await office.book.briefing(service.context.summary_session_id)).context
    await office.answer("A nut.")
    await SessionCommands(office.log, office.executor).finish_deletes()
    assert "walnut" not in office.stored_words()
    assert (await office.book.get_service(service.id)).context.state == "ready"
    await getattr(office.book, ending)(service.id)
    assert office.stored_words() == ""


async def test_a_hold_keeps_words_but_not_the_service_going(office):
    service = await desk(office, context={"kind": "summary"})
    await office.answer("A nut.")
    reply = await office.book.send_message(service.id, "Hello")
    await office.admin.place_hold("A matter", session_id=reply.session_id)
    await office.book.erase_session(service.context.session_id)
    with refused("context_erased"):
        await office.book.send_message(service.id, "Hello")
    await office.admin.erase_person(office.book.id)
    with refused("service_not_found"):
        await office.book.send_message(service.id, "Hello")
    assert "A nut." in (await office.admin.briefing(reply.session_id)).context


async def test_a_redaction_can_bring_a_context_within_the_budget(office):
    pinned = {"session_id": await office.session("x" * 100_000, "y"), "version": 3}
    with refused("context_too_large"):
        await office.book.create_service("Desk", context=pinned, harness="h")
    await office.book.redact(pinned["session_id"], 2)
    assert (
        await office.book.create_service("Desk", context=pinned, harness="h")
    ).context.chars < 99
