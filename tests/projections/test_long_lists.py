"""A list of sessions costs what its page costs, however many sessions there are."""

import random
from functools import partial

import pytest

from minutebook import Client
from minutebook.api.sessions import ListSessions
from minutebook.domain.owner_scope import OwnerScope
from minutebook.projections.inventory.query import list_sessions
from minutebook.projections.query_support import narrowing
from minutebook.projections.usage.prices import Prices
from minutebook.projections.usage.session_spend import SessionSpend
from tests.projections.entries import call, session_with, user
from tests.projections.work import grown, work_in_store

SEED = 20_261_231


def test_the_work_for_a_page_does_not_grow_with_the_sessions(store, monkeypatch):
    monkeypatch.setattr(narrowing, "FEW_ROWS", 10)

    def add(book, count):
        for _ in range(count):
            book.create_session(labels={"all": "yes"})
        book.list_sessions()

    def work(book):
        def page(opened, **query):
            tables = opened.builders["inventory"].tables
            spend = SessionSpend(opened.log, None, Prices())
            page = list_sessions(tables, opened.log, scope, ListSessions(**query), spend)
            assert page.parsed().sessions

        paged = {"later page": {}, "later page of a label": {"labels": {"all": "yes"}}}
        paged["later page of the past"] = {"at_position": book.server_info().position}
        queries = {
            name: {**query, "page_token": book.list_sessions(page_size=2, **query).next_page_token}
            for name, query in paged.items()
        }
        queries |= {
            "first page": {},
            "label": {"labels": {"rare": "yes", "all": "yes"}},
            "tool": {"tool": "rare"},
            "id prefix": {"id_prefix": rare[:8]},
            "parent": {"parent_id": rare},
            "kind": {"kinds": ["subagent"]},
            "state": {"states": ["running"]},
            "archived": {"archived": "only"},
        }
        book.close()
        return work_in_store({k: partial(page, page_size=2, **it) for k, it in queries.items()})

    with Client() as book:
        labels = {"rare": "yes", "all": "yes"}
        rare = session_with(book, {"type": "run_start"}, call("c", name="rare"), labels=labels)
        book.create_session(parent_id=rare)
        book.update_session(book.create_session().id, archived=True)
        scope = OwnerScope("default", frozenset({book.identity().principal.id}), is_own=True)
        add(book, 60)
        before = work(book)
    with Client() as book:
        add(book, 240)
        assert grown(before, work(book)) == {}


def test_totals_and_pages_match_the_sessions_whichever_filter_leads(book, monkeypatch):
    print("seed", SEED)
    chance, ids = random.Random(SEED), []
    for _ in range(24):
        kind, team = chance.choice(["main", "scheduled"]), chance.choice("ab")
        ids.append(session_with(book, user("Hello"), kind=kind, labels={"team": team}))
    for id_ in chance.sample(ids, 12):
        book.begin_run(id_)
        if chance.random() < 0.5:
            book.end_run(id_, "failed")
    for id_ in chance.sample(ids, 8):
        book.update_session(id_, archived=True)
    for id_ in chance.sample(ids, 5):
        book.delete_session(id_)
        ids.remove(id_)
    rows = sorted(map(book.get_session, ids), key=lambda row: row.updated_at, reverse=True)

    for few in (1, 1000):
        monkeypatch.setattr(narrowing, "FEW_ROWS", few)
        for query, keeps in (
            ({}, lambda row: True),
            ({"kinds": ["scheduled"]}, lambda row: row.kind == "scheduled"),
            ({"states": ["running", "failed"]}, lambda row: row.state != "idle"),
            ({"states": ["idle", "failed"]}, lambda row: row.state != "running"),
            ({"labels": {"team": "a"}}, lambda row: row.labels["team"] == "a"),
            ({"id_prefix": ids[0][:1]}, lambda row: row.id[0] == ids[0][0]),
        ):
            for archived, flags in (("exclude", {False}), ("only", {True}), ("include", {0, 1})):
                wanted = [row for row in rows if keeps(row) and row.archived in flags]
                pages = every_page(book, archived=archived, **query)
                assert [row for page in pages for row in page.sessions] == wanted, query
                assert {page.total for page in pages} == {len(wanted)}, query


@pytest.mark.parametrize("fresh_store", ["sqlite"], indirect=True)
def test_later_pages_keep_the_total_of_the_first(book):
    for _ in range(3):
        book.create_session()
    token = book.list_sessions(page_size=2).next_page_token
    book.create_session()

    assert (book.list_sessions(page_token=token).total, book.list_sessions().total) == (3, 4)


def every_page(book, **query):
    pages = [book.list_sessions(page_size=4, **query)]
    while token := pages[-1].next_page_token:
        pages.append(book.list_sessions(page_size=4, page_token=token, **query))
    return pages
