"""PostgreSQL's word index against FTS5, which is the model."""

import random
from contextlib import closing, contextmanager

import pytest

from minutebook.projections import search, words
from minutebook.projections.index import Document, Fts5Index, Wanted
from minutebook.projections.index_postgres import GinIndex
from minutebook.store.postgres import Postgres
from minutebook.store.sqlite import Sqlite

SEED = 20_260_301
WORDS = [
    *["the", "The", "error", "test", "file", "go", "go", "go.go", "go-go-go", "a.b.a.b.a", "a.b.a"],
    *["café", "cafe\u0301", "CAFE", "naïve", "Straße", "İstanbul", "ǅ", "ΟΔΟΣ", "οδος", "Việt"],
    *["x\u0323\u0307y", "\u0301lone", "q\u0301", "हिन्दी", "مَرْحَبًا", "שָׁלוֹם", "ไทย", "ﬁ", "①", "²"],
    *[
        "ファイル",
        "ファ",
        "ははは",
        "はは",
        "日本語のファイル",
        "日本",
        "한국어",
        "𠮷野家",
        "\u19b0",
    ],
    *[
        "🙂",
        "ok🙂ok",
        "👩‍👩‍👧",
        "🥲",
        "❤️",
        "\ue000",
        "\uffff",
        "=>",
        "->",
        "%",
        "_",
        "\\",
        "'",
        '"',
    ],
    *["main.py", "src/main.py", "C:\\src\\main.py", "snake_case", "it's", "3.14", "{a,b}", "NULL"],
    *["AND", "NEAR(a", "go*", "w" * 200, "w" * 201, "w" * 900, "é" * 300, "\x1b[31mred\x00"],
]


@contextmanager
def index_in(database):
    with closing(database), database.write() as tx:
        if database.dialect == "postgres":
            tx.script("CREATE SCHEMA minutebook")
        database.run_script(tx, search.PROJECTION.schema(database.dialect))
        yield tx


def documents(texts, chance):
    for position, text in enumerate(texts, start=1):
        where = (
            "ada",
            f"s{position % 7}",
            position,
            "user",
            chance.choice([0.5, 1.0, 1.5, 2.0, 4.0]),
        )
        for piece, document in enumerate(words.documents([text])):
            yield Document(*where, position, piece, document)


def hits(index, query, session_id="", limit=15, offset=0):
    wanted = Wanted(words.phrases(query), words.indexable(query), "ada", session_id, limit, offset)
    return [(*match[:3], words.snippet(match.marked)) for match in index.find(wanted)]


def test_postgres_gives_the_hits_order_and_snippets_of_sqlite(tmp_path, database_url):
    print("seed", SEED)
    chance = random.Random(SEED)
    texts = [
        "".join(word + chance.choice("   \n,/") for word in chance.choices(WORDS, k=length))
        for length in chance.choices(range(1, 40), k=300)
    ]
    texts += ["a " * 20_000 + "far.away", "go " * 3000 + "go.home", "z" * 40_000 + " tail"]
    queries = [word for word in WORDS if word.strip()] + ["far.away", "go.home", "tail", "go go"]
    queries += [" ".join(chance.choices(WORDS, k=chance.choice([2, 2, 3]))) for _ in range(120)]
    added = list(documents(texts, chance))

    with (
        index_in(Sqlite(tmp_path / "search.db", durable=False)) as home,
        index_in(Postgres(database_url)) as cluster,
    ):
        model, index = Fts5Index(home), GinIndex(cluster)
        for each in (model, index):
            each.add(added)
            each.purge("session_id = ?", ["s6"])
            each.finish()
        for query in queries:
            for within in ({}, {"session_id": "s3"}, {"offset": 5, "limit": 5}):
                assert hits(index, query, **within) == hits(model, query, **within), ascii(query)
        assert all(hits(index, query) for query in ("far.away", "go.home", "tail", "=>", "はは"))


@pytest.mark.parametrize("plan", ["force_custom_plan", "force_generic_plan"])
def test_a_rare_word_is_found_without_reading_other_documents(database_url, plan):
    read = """
        SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
        WHERE relname = 'documents'
    """
    texts = [f"common w{n}" for n in range(3000)]
    with index_in(Postgres(database_url)) as tx:
        tx.script(f"SET LOCAL plan_cache_mode = {plan}")
        index = GinIndex(tx)
        assert hits(index, "w7") == []
        index.add(list(documents(texts, random.Random(SEED))))
        index.finish()
        for statistics in ("SELECT", "ANALYZE documents"):
            tx.script(statistics)
            [(before,)] = tx.execute(read)
            assert [version for _, version, *_ in hits(index, "w7")] == [8]
            [(after,)] = tx.execute(read)
            assert 0 < after - before < 10
