"""Both stores against a slow, obvious model: FTS5 over the text finds, and BM25 in Python ranks."""

import math
import random
import sqlite3
from collections import Counter
from contextlib import closing
from types import SimpleNamespace

import pytest

from minutebook.projections.search import identifiers, ranking, terms, tokenizer, words
from minutebook.projections.search import projection as search
from minutebook.projections.search.index import Document, Index, Wanted
from minutebook.store.database.postgres import Postgres
from minutebook.store.keys.sealing import Key
from tests.projections.entries import session_with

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


WEIGHTS = {"user": 2.0, "assistant": 1.5, "system": 0.5}


class Model:
    def __init__(self, messages):
        """Each message is its session, version, role and text, oldest first."""
        self.documents = [
            (age, session, version, WEIGHTS[role], document, Counter(tokenizer.of(document)))
            for age, (session, version, role, text) in enumerate(messages)
            for document in words.documents([text + "\n"])
        ]
        self.average = sum(it[-1].total() for it in self.documents) / len(self.documents)
        self.fts5 = sqlite3.connect(":memory:")
        self.fts5.execute(
            "CREATE VIRTUAL TABLE words USING fts5 (text, tokenize='unicode61 remove_diacritics 2')"
        )
        rows = [(number, it[4]) for number, it in enumerate(self.documents)]
        self.fts5.executemany("INSERT INTO words (rowid, text) VALUES (?, ?)", rows)

    def hits(self, query):
        phrases = [
            it for it in dict.fromkeys(tuple(tokenizer.of(p)) for p in words.phrases(query)) if it
        ]
        rarities = [self._rarity(phrase) if phrases[1:] else 1.0 for phrase in phrases]
        best, snippets = {}, {}
        for number, (age, session, version, weight, _, counts) in enumerate(self.documents):
            if all(counts[word] for phrase in phrases for word in phrase):
                norm = 1.2 * (0.25 + 0.75 * counts.total() / self.average)
                times = [min(counts[word] for word in phrase) for phrase in phrases]
                score = weight * sum(
                    r * n / (n + norm) for r, n in zip(rarities, times, strict=True)
                )
                rank = (round(score, 13), age)
                best[session, version] = max(best.get((session, version), rank), rank)
                snippets[number] = (session, version)
        found = {}
        for number, marked in self._marked(query):
            found.setdefault(snippets[number], words.snippet(marked))
        return [(*message, found[message]) for message in sorted(found, key=best.get, reverse=True)]

    def _rarity(self, phrase):
        having = sum(all(counts[word] for word in phrase) for *_, counts in self.documents)
        return max(math.log((len(self.documents) - having + 0.5) / (having + 0.5)), 1e-6)

    def _marked(self, query):
        if expression := " ".join('"' + it.replace('"', '""') + '"' for it in words.phrases(query)):
            sql = "SELECT rowid, highlight(words, 0, ?, ?) FROM words WHERE words MATCH ?"
            return self.fts5.execute(sql, [words.OPEN, words.CLOSE, expression])
        literal = words.indexable(query.strip())
        sql = "SELECT rowid, replace(text, ?1, ?2) FROM words WHERE instr(text, ?1)"
        return self.fts5.execute(sql, [literal, words.OPEN + literal + words.CLOSE])


def hits(page):
    return [(hit.session_id, hit.version, hit.fragments) for hit in page.hits]


def test_a_store_gives_the_hits_order_and_snippets_of_the_model(book):
    print("seed", SEED)
    chance = random.Random(SEED)
    texts = [
        "".join(word + chance.choice("   \n,/") for word in chance.choices(WORDS, k=length))
        for length in chance.choices(range(1, 40), k=300)
    ]
    texts += ["b " * 20_000 + "far.away", "og " * 3000 + "go.home", "z" * 40_000 + " tail"]
    chance.shuffle(texts)
    queries = [word for word in WORDS if word.strip()] + ["far.away", "go.home", "tail", "go go"]
    queries += [" ".join(chance.choices(WORDS, k=chance.choice([2, 2, 3]))) for _ in range(120)]
    queries += ["=>,", "% _", "->/%"]
    messages, sessions = [], []
    for start in range(7):
        said = [(chance.choice([*WEIGHTS]), text) for text in texts[start::7]]
        sessions.append(session_with(book, *({"role": role, "text": it} for role, it in said)))
        messages += [(sessions[-1], at, *it) for at, it in enumerate(said, start=2)]
    book.delete_session(session_with(book, *({"role": "user", "text": it} for it in texts[:40])))
    model = Model(messages)

    for query in queries:
        expected, first = model.hits(query), book.search_page(query, page_size=9)
        assert hits(first) == expected[:9], ascii(query)
        assert bool(first.next_page_token) == (len(expected) > 9)
        if first.next_page_token:
            second = book.search_page(query, page_size=9, page_token=first.next_page_token)
            assert hits(second) == expected[9:18], ascii(query)
        within = book.search_page(query, session_id=sessions[3], page_size=5)
        assert hits(within) == [it for it in expected if it[0] == sessions[3]][:5], ascii(query)
    assert all(model.hits(query) for query in ("far.away", "go.home", "tail", "=>", "はは"))


def test_a_text_is_indexed_under_the_terms_that_a_query_for_its_words_would_use():
    chance, digests = random.Random(SEED), terms.Digests(Key.generate())
    alphabet = [*map(chr, range(128)), *WORDS, *"\u00a0\u0301\u2028\u200b→é"]

    for _ in range(500):
        text = words.indexable("".join(chance.choices(alphabet, k=chance.randrange(40))))
        divided = tokenizer.divided(text)
        assert list(map("".join, divided)) == tokenizer.of(text), ascii(text)
        forms = digests.of_words(it for parts in divided for it in identifiers.indexed_forms(parts))
        runs = tokenizer.symbol_runs(text)
        grams = {run[at : at + n] for run in runs for at in range(len(run)) for n in (1, 2, 3)}
        symbols = digests.of_words(it for gram in grams for it in terms.grams_of(gram))
        counts = dict(sorted((dict.fromkeys(symbols, 1) | Counter(forms)).items()))

        *found, sequence = digests.of_text(text)

        counted = "".join(map(chr, counts.values()))
        assert found == [len(divided), " ".join(counts), counted], ascii(text)
        assert terms.order_of(digests.of_words(tokenizer.of(text))).fullmatch(sequence)


def test_words_that_share_a_digest_do_not_find_each_other(book, monkeypatch):
    one_digest = SimpleNamespace(update=len, digest=lambda: b"same", copy=lambda: one_digest)
    monkeypatch.setattr(terms, "blake2s", lambda **_options: one_digest)
    session_with(book, *({"role": "user", "text": it} for it in ("otter", "stoat", "=>", "<=")))

    assert [hit.snippet for hit in book.search("otter")] == ["otter"]
    assert [hit.snippet for hit in book.search("=>")] == ["=>"]


def test_a_phrase_is_found_behind_many_messages_that_only_have_its_words(book):
    wrong_way_round = [{"role": "user", "text": "py main"}] * 300
    long = "py main " * 5000 + "x " * 20_000 + "main.py"
    said = [{"role": "system", "text": text} for text in (long, "see main.py and many more words")]
    session_with(book, *said, *wrong_way_round)

    first = book.search_page("py.main.py", page_size=1)
    pages = [book.search_page("see main.py", page_size=1), book.search_page("x.main.py")]

    assert [[hit.version for hit in page.hits] for page in (first, *pages)] == [[2], [3], [2]]
    page = book.search_page("main.py", page_size=1)
    rest = book.search_page("main.py", page_size=1, page_token=page.next_page_token)
    assert ({page.hits[0].version, rest.hits[0].version}, rest.next_page_token) == ({2, 3}, "")


def test_a_query_of_the_greatest_length_is_answered(book):
    many, long = " ".join(f"w{n}" for n in range(220)), "".join(map(chr, range(0x4E00, 0x51E8)))
    session_with(book, {"role": "user", "text": many}, {"role": "user", "text": long})

    assert [[hit.version for hit in book.search(it)] for it in (many, long)] == [[2], [3]]


@pytest.mark.parametrize("plan", ["force_custom_plan", "force_generic_plan"])
@pytest.mark.parametrize("owners", [1, 300])
def test_a_rare_word_is_found_without_reading_other_documents(database_url, plan, owners):
    read = """
        SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
        WHERE relname = 'documents'
    """
    documents = [
        Document("ada", f"s{n % 7}", n, n, "user", 1.0, n, 0, 2, f"{n:08x} ffffffff", "\1\1", b"")
        for n in range(3000)
    ]
    wanted = Wanted([["00000007"]], [["00000007"]], "ada")
    if owners > 1:
        wanted = Wanted([["00000007", *(f"{n + 5000:08x}" for n in range(owners))]])
    with closing(Postgres(database_url)) as database, database.write() as tx:
        tx.script("CREATE SCHEMA minutebook")
        tx.script(search.PROJECTION.schema("postgres"))
        tx.script(f"SET LOCAL plan_cache_mode = {plan}")
        index = Index(tx, "postgres")

        def found():
            windows = ranking.windows(index, wanted, ranking.statistics(index, wanted), None)
            return [message.place.position for window in windows for message in window]

        assert found() == []
        index.add(documents)
        index.finish()
        for statistics in ("SELECT", "ANALYZE documents"):
            tx.script(statistics)
            [(before,)] = tx.execute(read)
            assert found() == [7]
            [(after,)] = tx.execute(read)
            assert 0 < after - before < 10
