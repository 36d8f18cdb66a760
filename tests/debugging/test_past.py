import random
from datetime import timedelta

from tests.projections.entries import call, user
from tests.schedules.conftest import at, listed, on_both_stores, refused

FILTERS = [
    {},
    {"archived": "only"},
    {"states": ["running"], "archived": "include"},
    {"labels": {"team": "a"}},
    {"tool": "grep"},
    {"since": at("08:10"), "until": at("08:30")},
]


async def test_everything_is_read_as_of_a_version_a_position_or_a_time(office):
    book, session = office.book, await office.session()
    schedule, proposal = await office.create(), await office.propose()
    service, attempt = (
        await book.create_service("a", harness="h"),
        await book.reflect(session, harness="h"),
    )
    position = (await book.server_info()).position
    office.clock.now = at("09:00")
    await book.update_session(session, title="Later")
    await book.update_schedule(schedule.id, name="later")
    await office.decide(proposal)
    await book.update_service(service.id, name="later")
    await book.abandon_attempt(attempt.id, expected_version=1)

    for get, id_, version in [
        (book.get_session, session, 2),
        (book.get_schedule, schedule.id, 1),
        (book.get_proposal, proposal.id, 1),
        (book.get_service, service.id, 1),
        (book.get_attempt, attempt.id, 1),
    ]:
        assert ((now := await get(id_)).version, now.as_of) == (version + 1, None)
        for asked, instant in [
            ({"at_version": version}, at("08:00")),
            ({"at_position": position}, at("08:00")),
            ({"at_time": "2030-06-01 10:30+02:00"}, at("08:30")),
        ]:
            assert ((then := await get(id_, **asked)).version, then.as_of) == (version, instant)
        with refused("version_not_found", "first event was recorded at 2030-06-01T08:00"):
            await get(id_, at_time=at("07:00"))
        with refused("invalid_argument", "not both"):
            await get(id_, at_version=1, at_position=1)
    assert (await book.transcript_page(session, at_position=position)).as_of == at("08:00")


@on_both_stores
async def test_the_inventory_as_of_a_time_is_what_it_listed_then(office):
    book, chance, ids, seen = office.book, random.Random(7), [], {}

    async def lists(**when):
        found = []
        for filters in FILTERS:
            token, rows = None, []
            while token != "":
                page = await book.list_sessions(page_size=3, page_token=token, **filters, **when)
                token, rows = page.next_page_token, rows + page.sessions
            assert page.total == len(rows)
            found.append([row.changed({"as_of": None}) for row in rows])
        return found

    for step in range(45):
        office.clock.now += timedelta(minutes=1)
        if step % 5 == 0:
            ids.append((await book.create_session()).id)
        row = await book.get_session(chance.choice(ids))
        await chance.choice(
            [
                lambda it: book.append(it.id, [user("Go"), call("c", name="grep")]),
                lambda it: book.append(it.id, {"type": "run_end" if it.run_id else "run_start"}),
                lambda it: book.update_session(it.id, archived=not it.archived),
                lambda it: book.update_session(it.id, labels={"team": chance.choice("ab")}),
            ]
        )(row)
        if step % 9 == 4:
            seen[office.clock.now] = await lists()

    assert all(map(any, zip(*seen.values(), strict=True)))
    for instant, then in seen.items():
        assert await lists(at_time=instant) == then
    await book.delete_session(ids[0])
    past = await listed(book.sessions(at_time=min(seen), archived="include"))
    assert [it.id for it in past if it.deleted] == [ids[0]]
    assert (await book.list_sessions(at_time=at("07:00"))).total == 0


async def test_an_erased_session_is_erased_at_every_version(office):
    await office.book.erase_session(session := await office.session())
    then = await office.book.get_session(session, at_version=2)
    assert (then.erased, [it.name for it in then.actions if it.allowed]) == (True, ["delete"])


async def test_a_time_before_an_import_is_refused_with_the_reason(office):
    imported = await office.session(occurred_at=at("06:00"))
    with refused("version_not_found", "at the time of the import"):
        await office.book.get_session(imported, at_time=at("07:00"))
    with refused("version_not_found", r"first event was recorded at \S+$"):
        await office.book.get_session(await office.session(), at_time=at("07:00"))
