"""The inventory's filter by score, and the report."""

from datetime import UTC, datetime
from functools import partial

import pytest

from minutebook import Client
from minutebook.api.scores import GET_SCORE_REPORT, LIST_SCORES
from minutebook.api.sessions import ListSessions
from minutebook.domain.owner_scope import OwnerScope
from minutebook.projections.inventory.query import list_sessions
from minutebook.projections.query_support import narrowing
from minutebook.projections.usage.prices import Prices
from minutebook.projections.usage.session_spend import SessionSpend
from tests.api.calls import refused
from tests.projections.entries import assistant, user
from tests.projections.work import grown, work_in_store
from tests.scores.conftest import matching, shown, summaries

SUNDAY_NIGHT = datetime(2026, 3, 1, 23, tzinfo=UTC)
MONDAY = datetime(2026, 3, 2, 9, tzinfo=UTC)


@pytest.fixture
def ada(tenant):
    return tenant.client("ada")


def scored(book, value, at=MONDAY, model="small", **options):
    session = book.create_session(harness="pi", occurred_at=at).id
    book.append(session, [user("Go", occurred_at=at), assistant("Ok", model=model, occurred_at=at)])
    book.add_score(session, "quality", value, **options)
    return session


def test_a_filter_compares_only_values_of_its_own_kind(ada):
    ids = {repr(it): scored(ada, it) for it in (-1, 0, 1, 2.5, True, False, "good")}
    judged = scored(ada, 9, model_labelled=True)
    ada.create_session()
    ada.add_score(ids["1"], "safe", True)

    def found(*scores, **query):
        return {typed for typed in ids if ids[typed] in matching(ada, *scores, **query)}

    assert found("quality") == ids.keys()
    assert found("quality<1") == {"-1", "0"}
    assert found("quality>=1") == {"1", "2.5"}
    assert (found("quality=1"), found("quality=true")) == ({"1"}, {"True"})
    assert (found("quality=0"), found("quality=good")) == ({"0"}, {"'good'"})
    assert found("quality!=0") == ids.keys() - {"0"}
    assert found("quality>0", "safe=true") == {"1"}
    assert matching(ada, "quality", scored_by="model") == {judged}
    assert matching(ada, "quality>2", scored_by="person") == {ids["2.5"]}
    assert ada.list_sessions(scores=["quality"], page_size=1).total == 8


def test_a_list_of_the_past_goes_by_the_scores_of_that_time(ada):
    session = scored(ada, 1)
    first = ada.read_log().events[-1].position
    ada.add_score(session, "quality", 5)
    second = ada.read_log().events[-1].position
    ada.withdraw_score(session, "quality")

    assert [
        [bool(matching(ada, it, at_position=position)) for it in ("quality=1", "quality=5")]
        for position in (first - 1, first, second, None)
    ] == [[False, False], [True, False], [False, True], [False, False]]


def test_the_report_keeps_kinds_and_models_scores_apart(ada):
    for value in (0.1, 0.2, -3, True, True, False, "good", "good", "good", "bad"):
        scored(ada, value)
    scored(ada, 100, model_labelled=True)

    assert [{k: v for k, v in row.items() if k != "name"} for row in summaries(ada)] == [
        {"kind": "boolean", "count": 3, "mean": 0.666666666667},
        {"kind": "category", "category": "bad", "count": 1, "share": 0.25},
        {"kind": "category", "category": "good", "count": 3, "share": 0.75},
        {"kind": "number", "count": 3, "mean": -0.9, "min": -3, "max": 0.2},
        {"kind": "number", "model_labelled": True, "count": 1, "mean": 100, "min": 100, "max": 100},
    ]


def test_a_score_counts_under_the_model_and_the_week_of_what_was_scored(ada):
    session = scored(ada, 1, SUNDAY_NIGHT)
    ada.append(session, assistant("Again", model="large", occurred_at=MONDAY))
    ada.add_score(session, "quality", 3, at_version=3)
    ada.add_score(session, "quality", 8)

    def means(**query):
        rows = ada.score_report(by=["model", "harness", "week"], **query)
        return [(it.model, it.harness, it.week, it.mean) for it in rows]

    small, large = ("small", "pi", "2026-W09", 3), ("large", "pi", "2026-W10", 8)
    assert means() == [large, small]
    assert (means(since="2026-03-02"), means(until="2026-03-02")) == ([large], [small])
    assert (means(model="small"), means(harness="codex")) == ([small], [])
    assert means(timezone="Asia/Tokyo", since="2026-03-02")[1] == ("small", "pi", "2026-W10", 3)
    with refused("invalid_argument", "whole day"):
        means(since="March")


@pytest.mark.parametrize(("method", "rows"), [(LIST_SCORES, "scores"), (GET_SCORE_REPORT, "rows")])
def test_pages_continue_each_other(ada, method, rows):
    session = ada.create_session().id
    for name in "abc":
        ada.add_score(session, name, 1)
    of = {"session_id": session} if method is LIST_SCORES else {}

    def page(token):
        return ada._run(ada._client._query(method, page_size=2, page_token=token, **of))

    pages = [first := page(""), page(first.next_page_token)]
    assert [[it.name for it in getattr(each, rows)] for each in pages] == [["a", "b"], ["c"]]
    assert pages[1].next_page_token == ""


def test_an_author_at_the_limit_can_still_replace_a_score_and_blocks_nobody(book, lower):
    lower(AUTHOR_SCORES=1)
    session = book.create_session().id
    book.add_score(session, "first", 1, model_labelled=True)
    with refused("limit_exceeded", limit="author_scores"):
        book.add_score(session, "second", 1, model_labelled=True)
    book.add_score(session, "first", 2, model_labelled=True)
    book.add_score(session, "second", 3)
    assert shown(book, session) == [("first", 2), ("second", 3)]


def test_the_work_for_a_page_does_not_grow_with_the_scores(store, monkeypatch):
    monkeypatch.setattr(narrowing, "FEW_ROWS", 5)

    def add(book, count):
        async def one(client):
            await client.add_score((await client.create_session()).id, "quality", 5)

        for adding in [book.submit(one) for _ in range(count)]:
            adding.result()
        book.list_sessions()

    def work(book):
        def page(opened, scope, **query):
            tables, asked = opened.builders["inventory"].tables, ListSessions(page_size=2, **query)
            spend = SessionSpend(opened.log, None, Prices())
            assert list_sessions(tables, opened.log, scope, asked, spend).parsed().sessions

        common = {"scores": ["quality>4"]}
        common["page_token"] = book.list_sessions(page_size=2, **common).next_page_token
        queries = {"common": common, "rare": {"scores": ["quality<2"]}}
        scopes = {"own": frozenset({book.identity().principal.id}), "tenant": None}
        book.close()
        return work_in_store(
            {
                f"{name} {whose}": partial(page, scope=OwnerScope("default", owners), **query)
                for name, query in queries.items()
                for whose, owners in scopes.items()
            }
        )

    with Client() as book:
        scored(book, 1)
        add(book, 70)
        few = work(book)
    with Client() as book:
        add(book, 110)
        assert grown(few, work(book)) == {}
