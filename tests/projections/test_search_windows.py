"""Search ranks one window of the newest matches at a time, and paging still reaches them all."""

import random
from contextlib import closing

import pytest

from minutebook import Client
from minutebook.domain import errors
from minutebook.host.settings import Settings
from minutebook.host.store import opened
from minutebook.projections.search import projection as search
from minutebook.projections.search import ranking
from minutebook.projections.search.index import Document, Index, Wanted, merge_pending
from minutebook.store.database.postgres import Postgres
from minutebook.store.database.sqlite import Sqlite
from tests.projections.entries import session_with, user
from tests.projections.work import grown, work_of

SEED = 20_261_231
COMMON, OTHER, RARE = "ffffffff", "eeeeeeee", "00000007"


def pages(book, text, between=lambda: None):
    token = ""
    while True:
        page = book.search_page(text, page_size=2, page_token=token)
        yield from (hit.version for hit in page.hits)
        if not (token := page.next_page_token):
            return
        between()


def test_newer_windows_come_first_and_each_is_ranked(book, monkeypatch):
    monkeypatch.setattr(ranking, "WINDOW_MESSAGES", 3)
    padding = [0, 5, 2, 1, 20_000, 3, 6, 4]
    session_with(book, *(user("otter " + "x " * n + "otter") for n in padding))

    assert list(pages(book, "otter")) == [7, 9, 8, 5, 4, 6, 2, 3]


@pytest.mark.parametrize("text", ["otter", "otter stoat", "otter.stoat", "=>"])
def test_writing_and_deleting_between_pages_neither_repeats_nor_skips_a_hit(
    book, monkeypatch, text
):
    monkeypatch.setattr(ranking, "WINDOW_MESSAGES", 5)
    said = [
        user("otter " * (n % 4 + 1) + "stoat " * (n % 3 + 1) + "x " * n + "=>") for n in range(12)
    ]
    session_with(book, *said)
    undisturbed = list(pages(book, text))

    def disturb():
        session_with(book, user("otter stoat => " + "y " * 500), *[user("stoat")] * 9)
        book.delete_session(session_with(book, *said))

    assert sorted(undisturbed) == list(range(2, 14))
    assert list(pages(book, text, disturb)) == undisturbed


def test_a_token_serves_only_the_search_that_made_it(book):
    session_with(book, *[user("otter stoat")] * 2)
    token = book.search_page("otter", page_size=1).next_page_token
    for other in ("stoat", "otter stoat"):
        with pytest.raises(errors.CursorMalformed):
            book.search_page(other, page_token=token)


def test_a_hit_has_its_current_title_although_the_inventory_is_behind(store):
    with Client() as book:
        renamed, same = (session_with(book, user("otter"), title=it) for it in ("Old", "Same"))
        book.list_sessions()
        with opened(Settings.load()) as found, found.builders["inventory"].tables.read() as tx:
            [(stale,)] = tx.execute("SELECT state FROM sessions WHERE id = ?", [renamed])
        book.update_session(renamed, title="New")
        book.list_sessions()
        with opened(Settings.load()) as found, found.builders["inventory"].tables.write() as tx:
            tx.execute("UPDATE sessions SET state = ? WHERE id = ?", [stale, renamed])

        titles = {hit.session_id: hit.title for hit in book.search("otter")}

    assert titles == {renamed: "New", same: "Same"}


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """A database with the search index's tables, and no log."""
    is_sqlite = request.param == "sqlite"
    database = (
        Sqlite(tmp_path / "search.db", durable=False)
        if is_sqlite
        else Postgres(request.getfixturevalue("database_url"))
    )
    with closing(database):
        with database.write() as tx:
            schema = search.PROJECTION.schema(database.dialect)
            database.run_script(tx, schema if is_sqlite else f"CREATE SCHEMA minutebook; {schema}")
        yield database


def add(database, documents):
    with database.write() as tx:
        (index := Index(tx, database.dialect)).add(documents)
        index.finish()
        if database.dialect == "postgres":
            merge_pending(tx)


def document(position, piece=0, size=2):
    terms, session = f"{position:08x} {OTHER} {COMMON}", f"{position // 5:08x}"
    return Document("ada", session, 1, 1, "user", 1.0, position, piece, size, terms, "\1\1\1", b"")


def windows(database, *terms, session="", start=None):
    each = [[term] for term in terms]
    wanted = Wanted(each, each, "ada", [session] if session else [])
    with database.read() as tx:
        index = Index(tx, database.dialect)
        yield from ranking.windows(index, wanted, ranking.statistics(index, wanted), start)


def test_windows_follow_positions_however_far_apart_and_in_whatever_order_they_arrive(
    database, monkeypatch
):
    print("seed", SEED)
    monkeypatch.setattr(ranking, "WINDOW_MESSAGES", 7)
    chance = random.Random(SEED)
    edges = {2**bits + step for bits in (10, 11, 14, 18, 22, 26) for step in (-1, 0, 1)}
    positions = sorted({1, *edges, *(int(2 ** chance.uniform(1, 29)) for _ in range(80))})[::-1]
    documents = [
        document(position, piece, size=chance.randint(1, 9))
        for position in positions
        for piece in chance.choice([[0], [0], [1, 2, 3]])
    ]
    for some in (documents[::2], documents[1::2]):
        add(database, some)
    shortest = {it.position: it.size for it in sorted(documents, key=lambda it: -it.size)}
    expected = [
        position
        for start in range(0, len(positions), 7)
        for position in sorted(positions[start : start + 7], key=shortest.get)
    ]

    found = [message for window in windows(database, COMMON) for message in window]

    assert [it.place.position for it in found] == expected
    assert sum(len(it.pieces) for it in found) == len(documents)
    for at in range(0, len(found), 5):
        rest = windows(database, COMMON, start=found[at].place)
        assert [message for window in rest for message in window] == found[at:]


def test_the_work_for_a_page_does_not_grow_with_the_matches(database, monkeypatch):
    monkeypatch.setattr(ranking, "WINDOW_MESSAGES", 100)
    old = ranking.Place(newest=1200, oldest=1101, score=2**60, position=1200)

    def first_window(*terms, **options):
        with closing(windows(database, *terms, **options)) as found:
            assert next(found)

    def work():
        return {
            "common": work_of(lambda: first_window(COMMON)),
            "two common": work_of(lambda: first_window(COMMON, OTHER)),
            "common and rare": work_of(lambda: first_window(COMMON, RARE)),
            "a late page": work_of(lambda: first_window(COMMON, start=old)),
        }

    add(database, [document(position) for position in range(1, 3000)])
    before = work()
    add(database, [document(position) for position in range(3000, 3000 + 12 * 1024)])

    assert grown(before, work()) == {}
    in_session = work_of(lambda: first_window(COMMON, session="00000002"))
    assert in_session < before["common"] / 5
