"""Cursors and tokens, against a real store. Some are forged whole, to pass their checksums."""

import base64
import zlib
from contextlib import closing

from minutebook import Client
from minutebook.api.search import SEARCH
from minutebook.api.sessions import GET_TRANSCRIPT, LIST_SESSIONS
from minutebook.mcp.cursors import Paged, Place, cursor_of, place_of
from minutebook.projections.query_support.page_tokens import page_token as token_for
from tests.fuzz.harness import Parser
from tests.fuzz.mutations import as_text, or_bytes, spoil_bytes

_NUMBERS = [*range(-2, 12), 2**31, 2**62 - 1, 1 - 2**62, 2**62, 2**63, 2**64 - 1]
_POSITION = slice(17, 25)


def store():
    book = Client()
    session_id = book.create_session("Refund").id
    messages = [{"role": "user", "text": f"Refund the order {n}, café 東京"} for n in range(8)]
    return book, book.append(session_id, messages)


def cursor(_scratch):
    book, _ = store()

    def spoil(chance, data):
        body = bytearray(base64.urlsafe_b64decode(data)[:-4])
        if chance.randrange(2):
            body[_POSITION] = abs(chance.choice(_NUMBERS)).to_bytes(8)
        else:
            body = spoil_bytes(chance, bytes(body))
        return base64.urlsafe_b64encode(body + zlib.crc32(body).to_bytes(4))

    def feed(data):
        with closing(book.watch(after=as_text(data))) as watch:
            next(watch)
        assert data in seeds or not data, "a cursor that was never given out is accepted"

    with closing(book.watch()) as watch:
        seeds = [next(watch).cursor.encode() for _ in range(9)]
    return Parser(seeds, or_bytes(spoil), feed)


def token(_scratch):
    book, receipt = store()

    def spoil(chance, data):
        return b"%s.%d" % (data.partition(b".")[0], chance.choice(_NUMBERS))

    def feed(data):
        book.submit(lambda it: it._call(LIST_SESSIONS, token=as_text(data))).result()

    return Parser([receipt.token.encode()], or_bytes(spoil), feed)


def page_token(_scratch):
    """An input's first byte chooses the query."""
    book, _ = store()
    session_id = book.list_sessions().sessions[0].id
    book.fork_session(session_id)
    queries = [
        (LIST_SESSIONS, {}),
        (SEARCH, {"text": "refund"}),
        (GET_TRANSCRIPT, {"session_id": session_id}),
        (GET_TRANSCRIPT, {"session_id": session_id, "view": "context"}),
    ]

    def ask(data):
        method, query = queries[data[0] % len(queries)]
        paging = {"token": "latest", "page_size": 1, "page_token": as_text(data[1:])}
        return book.submit(lambda it: it._call(method, **query, **paging)).result()

    def spoil(chance, data):
        if chance.randrange(2):
            return data[:1] + spoil_bytes(chance, data[1:])
        method, query = queries[data[0]]
        numbers = chance.choices(_NUMBERS, k=data.count(b".", 1))
        return data[:1] + token_for(method.request(**query), *numbers).encode()

    choices = [bytes([index]) for index in range(len(queries))]
    return Parser([it + ask(it).next_page_token.encode() for it in choices], spoil, ask)


def mcp_cursor(_scratch):
    def spoil(chance, data):
        inner = as_text(spoil_bytes(chance, b"p1.2.abc"))
        place = Place(chance.choice(_NUMBERS), inner, chance.choice(_NUMBERS))
        return cursor_of(Paged(), place).encode(errors="surrogateescape")

    def feed(data):
        place_of(Paged.model_construct(cursor=as_text(data)))

    return Parser([cursor_of(Paged(), Place(3, "p1.2.abc", 1)).encode()], or_bytes(spoil), feed)
