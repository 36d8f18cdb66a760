"""Filters of the session list by label across owners, and by the times of messages."""

import random
from datetime import UTC, datetime, timedelta

from tests.access.conftest import gateway, new_tenant, operator  # noqa: F401
from tests.projections.entries import session_with, user

SEED = 20_270_101
MARCH = datetime(2026, 3, 1, tzinfo=UTC)


def listed(book, **filters):
    page = book.list_sessions(page_size=200, **filters)
    assert page.total == len(page.sessions)
    return {row.id for row in page.sessions}


def test_labels_and_spelled_names_filter_every_owner_of_the_tenant_alone(new_tenant):  # noqa: F811
    ours = new_tenant()
    ada, bob, auditor = ours.client("ada"), ours.client("bob"), ours.client("al", "auditor")
    about = {"labels": {"customer": "Acme Ltd"}, "project": "Our shop"}
    hers, his = session_with(ada, **about), session_with(bob, **about)
    other = session_with(bob, labels={"customer": "Globex", "tier": "gold"})
    session_with(new_tenant().client("eve"), **about)
    before = ada.append(hers, user("Hello")).position
    bob.update_session(his, labels={"customer": "Globex"})

    def found(**filters):
        return listed(auditor, owner="*", **filters)

    assert found(
        labels={"customer": "Acme Ltd"}, at_position=bob.append(his, user("Hi")).position
    ) == {hers}
    assert found(labels={"customer": "Acme Ltd"}, at_position=before) == {hers, his}
    assert found(labels={"customer": ""}) == {hers, his, other}
    assert found(labels={"customer": "Globex", "tier": ""}) == {other}
    assert found(project="Our shop") == {hers, his}


def test_a_session_is_active_in_a_range_exactly_if_it_has_a_message_there(book):
    print("seed", SEED)
    chance, messages = random.Random(SEED), []
    sessions = [session_with(book) for _ in range(6)]
    for session in sessions * 2:
        times = [MARCH + timedelta(minutes=chance.randrange(300)) for _ in range(4)]
        position = book.append(session, [user("Hi", occurred_at=at) for at in times]).position
        messages += [(session, at, position) for at in times]
        book.list_sessions()  # The next append then changes rows that are stored already.

    for _ in range(40):
        since = chance.choice(messages)[1] + timedelta(minutes=chance.choice([-7, 0, 1]))
        until = since + timedelta(minutes=chance.choice([0, 1, 7, 20, 90]))
        by = chance.choice([None, chance.choice(messages)[2]])
        having = {
            id_
            for id_, at, position in messages
            if since <= at < until and position <= (by or position)
        }
        assert listed(book, active_since=since, active_until=until, at_position=by) == having


def test_a_session_that_went_on_is_active_in_the_month_but_its_last_activity_is_not(book):
    def at(*days):
        said = (user("Hi", occurred_at=MARCH + timedelta(days=day)) for day in days)
        return session_with(book, *said)

    went_on, around, earlier = at(5, 45), at(-5, 45), at(-5)
    april = MARCH + timedelta(days=31)

    assert listed(book, active_since=MARCH, active_until=april) == {went_on}
    assert listed(book, since=MARCH, until=april) == set()
    assert listed(book, active_since=april) == {went_on, around}
    assert listed(book, active_until=MARCH) == {around, earlier}
