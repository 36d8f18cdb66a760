import asyncio

from tests.schedules.conftest import at, listed, on_both_stores, refused


@on_both_stores
async def test_memory_can_be_read_as_of_any_position_or_time(office):
    await office.learn()
    first = await office.book.get_memory("day")
    office.clock.now = at("09:00")
    await office.learn(value="Monday")
    await office.learn("tool", "uv", project="shop")

    assert await office.held(at_position=first.position - 1) == {}
    assert await office.held(at_position=first.position) == {"day": "Friday"}
    assert await office.held(at_time=at("08:00")) == {"day": "Friday"}
    assert await office.held() == {"tool": "uv", "day": "Monday"}
    assert (await office.book.get_memory("day", at_position=first.position)).value == "Friday"
    diff = await office.book.memory_diff("day")
    assert diff == "--- day@1\n+++ day@2\n@@ -1 +1 @@\n-Friday\n+Monday\n"
    with refused("version_not_found"):
        await office.held(at_position=10**6)


async def test_a_key_in_several_projects_needs_one_named(office):
    await office.learn(project="shop")
    assert (await office.book.get_memory("day")).project == "shop"
    await office.learn(value="Monday", project="blog")
    with refused("invalid_argument", "blog, shop"):
        await office.book.get_memory("day")
    await office.learn(value="Never")
    assert (await office.book.get_memory("day")).value == "Never"
    assert (await office.book.get_memory("day", project="blog")).value == "Monday"
    with refused("invalid_argument", "the person's own"):
        await office.book.archive_memory("day", expected_revision=1, reason="Which?")


async def test_a_skill_has_one_active_version_and_can_be_archived_and_rolled_back(office):
    book, why = office.book, {"reason": "It broke"}
    await office.learn("deploy", "1. Push", kind="skill", description="Deploying")
    await office.learn("deploy", "1. Test\n2. Push", kind="skill")
    undone = await office.learn("deploy", "1. Hope", kind="skill")
    await office.decide(undone, "undo")
    with refused("version_conflict"):
        await book.archive_memory("deploy", expected_revision=2, **why)
    archived = await book.archive_memory("deploy", expected_revision=4, **why)
    assert (archived.removed, archived.reason, await office.told()) == (True, "It broke", {})
    assert await office.held(removed=True) == {"deploy": ""}
    with refused("proposal_conflict", "was undone"):
        await book.roll_back_memory("deploy", 3, expected_revision=5, **why)

    back = await book.roll_back_memory("deploy", 1, expected_revision=5, **why)

    assert (back.revision, back.cause, back.description) == (6, "rolled_back", "Deploying")
    assert await office.told() == {"deploy": "1. Push"}


@on_both_stores
async def test_the_feed_gives_every_change_once_and_in_order(office):
    for n in range(7):
        await office.learn(f"k{n}", project=["", "a", "b"][n % 3])
    keys, page = [], None
    while page is None or page.more:
        page = await office.book.memory_changes(after=page and page.cursor, page_size=2)
        keys += [row.key for row in page.revisions]
    assert keys == [f"k{n}" for n in range(7)]

    waiting = asyncio.create_task(office.book.memory_changes(after=page.cursor, wait_seconds=30))
    await office.learn("late")
    assert [row.key for row in (await waiting).revisions] == ["late"]
    with refused("cursor_malformed"):
        await office.book.memory_changes(after=page.cursor, project="a")


async def test_pages_of_a_list_and_of_a_history_miss_nothing(office):
    session = await office.session()
    for start in range(0, 208, 16):
        puts = [{"key": f"k{n}", "value": "v"} for n in range(start, start + 16)]
        await office.decide(await office.book.propose_plan(puts, evidence=session))
    assert list(await office.held()) == [f"k{n}" for n in reversed(range(208))]
    for n in range(1, 202, 2):
        await office.book.archive_memory("k0", expected_revision=n, reason="Out")
        await office.book.roll_back_memory("k0", 1, expected_revision=n + 1, reason="In")
    numbers = [it.revision async for it in office.book.memory_history("k0")]
    assert numbers == list(range(203, 0, -1))


@on_both_stores
async def test_why_leads_to_the_approver_the_evidence_and_each_session(office):
    assert await office.told() == {}
    promoted = await office.learn()
    await office.learn("tool", "uv", project="shop")
    assert await office.told(title="Plain") == {"day": "Friday"}
    assert await office.told(title="Shop", project="shop") == {"day": "Friday", "tool": "uv"}
    await office.decide(promoted, "undo")
    assert await office.told(title="Later") == {}

    undone, given = await listed(office.book.explain_memory("day"))

    assert (undone.revision.cause, undone.sessions) == ("undone", [])
    assert given.revision.actor == office.book.id
    assert given.proposal.evidence[0].quote == "We ship on Fridays"
    assert sorted(row.title for row in given.sessions) == ["Plain", "Shop"]


async def test_a_session_is_briefed_once_and_keeps_what_it_was_given(office):
    promoted, session = await office.learn(value="````\nFriday"), await office.session()
    told = await office.book.brief_session(session)
    assert told.texts == [told.memory]
    assert told.memory.endswith('"value": "````\\nFriday"}\n````````')
    await office.decide(promoted, "undo")
    await office.learn("tool", "uv")
    await office.book.prompt(session, "Go on", harness="h")
    assert (await office.claim()).briefed
    assert await office.book.brief_session(session) == told
    assert len(await listed(office.book.events(session, types=["session.briefed"]))) == 1


async def test_what_does_not_fit_a_prompt_is_the_oldest_and_is_counted(office):
    for key in "abc":
        await office.learn(key, key * 15_000)
    told = await office.book.brief_session(await office.session())
    assert ([it.key for it in told.revisions], told.left_out) == (["b", "c"], 1)
    assert "1 older memories are left out" in told.memory


async def test_an_imported_session_gets_the_memory_of_both_names_of_its_repository(office):
    for key, project in (("short", "api"), ("whole", "acme/api"), ("foreign", "other/api")):
        await office.learn(key, project=project)

    told = await office.book.brief_session(
        await office.session(project="acme/api", runtime="import")
    )

    assert sorted(it.key for it in told.revisions) == ["short", "whole"]
